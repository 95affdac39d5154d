import type { MessageExt } from '../../packages';
import { queueKey } from '../../packages/protocol/message-queue';
import { EPOCH } from './machine/scheduler';
import { DELAY_LEVELS_MS, type Group, type Place } from './world';

/** One record on a broker. A message that was sent twice, or sent back, has several. */
export interface Copy {
  /** Its broker and its place in the commit log, which no other record ever has. */
  readonly id: string;
  /** The name that its sender gave it, at the start of its body. */
  readonly key: string;
  readonly topic: string;
  readonly brokerName: string;
  readonly queue: string;
  readonly offset: number;
  readonly tags: string | undefined;
  readonly storedAt: number;
  /** When the broker took it. A retry is stored in its queue only after its delay. */
  readonly takenAt: number;
}

/** One consumer, from its start to its end. Times that have not come are infinite. */
export interface Member {
  /** The name of its process. */
  readonly name: string;
  readonly place: Place;
  readonly group: Group;
  /** Who must get every message: the group, or in broadcast the group in this place. */
  readonly reader: string;
  readonly createdAt: number;
  startedAt: number;
  stoppingAt: number;
  /** When its shutdown resolved, or it was killed. */
  endedAt: number;
  killed: boolean;
  /** When its process ended. */
  readonly exitedAt: () => number;
  /** When it began to give up a queue, or all of them. */
  readonly left: { readonly queue: string | undefined; readonly at: number }[];
  /** The faults that it emitted. */
  readonly signs: { readonly code: string; readonly at: number }[];
}

/** One message in one listener call or poll. */
export interface Delivery {
  readonly member: Member;
  readonly copy: Copy;
  /** The same for the messages of one batch. */
  readonly call: number;
  readonly startedAt: number;
  endedAt: number;
  /** When the call's signal fired. */
  abortedAt: number;
  /** Undefined for a call that never returned. */
  outcome: 'done' | 'failed' | undefined;
}

/** A time in which a process could not rely on a broker. A field that is left out means all of them. */
export interface Trouble {
  /** `cut off`: nothing useful passed. `broker`: the broker itself was away. `hiccup`: a request may have failed. */
  readonly kind: 'cut off' | 'broker' | 'hiccup' | 'name server';
  readonly address?: string | undefined;
  readonly brokerName?: string | undefined;
  readonly from: number;
  to: number;
  /** How old a commit may be and still be missing on the broker that serves next. */
  readonly forgetsMs?: number;
  readonly forgetsLocks?: boolean;
}

/** An offset that reached a broker or a member's own store. */
export interface Commit {
  readonly reader: string;
  readonly queue: string;
  readonly offset: number;
  readonly at: number;
}

export interface Send {
  readonly key: string;
  readonly topic: string;
  readonly shardingKey: string | undefined;
  readonly from: number;
  to: number;
  acknowledged: boolean;
}

/** A broken guarantee. */
export interface Violation {
  readonly check: 'lost' | 'repeat' | 'order' | 'pause' | 'status' | 'memory' | 'leftover' | 'error';
  readonly at: number;
  readonly group?: string | undefined;
  readonly text: string;
}

/** What was done to a run and what its programs saw. The checks judge this, and nothing inside the client. */
export class History {
  readonly copies = new Map<string, Copy>();
  readonly members: Member[] = [];
  readonly deliveries: Delivery[] = [];
  readonly sends: Send[] = [];
  readonly commits: Commit[] = [];
  readonly troubles: Trouble[] = [];
  /** The offsets that an operator asked for. */
  readonly resets: Commit[] = [];
  /** When a topic gained or lost queues. */
  readonly resizes: { readonly topic: string; readonly at: number }[] = [];
  /** When a topic was deleted, with all its messages. */
  readonly deletions: { readonly topic: string; readonly at: number }[] = [];
  /** When a member took `NARROW_SELECTOR` for a topic, or gave it up. */
  readonly narrowings: { member: Member; topic: string; narrow: boolean; at: number }[] = [];
  /** The processes whose end a broker has missed. */
  readonly ghosts = new Set<string>();
  /** The brokers that have had a server down or a new master. */
  readonly disturbedBrokers = new Set<string>();
  /** The queues that can be read at the end. */
  readonly queues = new Set<string>();
  /** Those that were seen while the run went on. */
  readonly violations: Violation[] = [];
  /** When the last fault ended. */
  calmAt = Infinity;
  /** The deploy or departure after the faults, and the pause that it may cause. */
  finale = { at: Infinity, pauseMs: 0 };
  /** When the last members were asked to stop. */
  closedAt = Infinity;

  /** Notes a record, and gives what is known of it. */
  copyOf(message: MessageExt): Copy {
    const { messageQueue, commitLogOffset, queueOffset: offset } = message;
    const { topic, brokerName } = messageQueue;
    const id = `${brokerName}:${commitLogOffset.toString()}`;
    let copy = this.copies.get(id);
    if (!copy) {
      const [key, queue] = [sentNameOf(message), queueKey(messageQueue)];
      const storedAt = message.storeTimestamp - EPOCH;
      const takenAt = storedAt - (DELAY_LEVELS_MS[Number(message.properties.DELAY) - 1] ?? 0);
      copy = { id, key, topic, brokerName, queue, offset, tags: message.tags, storedAt, takenAt };
      this.copies.set(id, copy);
    }
    return copy;
  }
}

/** Begins the key of a message that is put straight into a queue after the faults. */
export const PROBE = 'probe';

export const TAGS = ['a', 'b', 'c'] as const;
export const NARROW_TAGS: readonly string[] = ['a', 'b'];
export const NARROW_SELECTOR = NARROW_TAGS.join(' || ');

/** The name that a message's sender gave it. */
export const sentNameOf = ({ body }: MessageExt): string => body.toString('latin1', 0, body.indexOf(' '));

export const nameOf = ({ key, queue, offset }: Copy): string => `${key} (${queue} offset ${offset})`;
