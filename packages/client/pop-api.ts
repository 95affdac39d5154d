import { readAssignments } from '../protocol/bodies-checked';
import { type Checkpoint, encodeHandle, encodeOffsetBits, type RetryKind, storedTopicOf } from '../protocol/checkpoint';
import { ResponseCode } from '../protocol/codes';
import { readFields, type Values } from '../protocol/fields';
import type { MessageQueue } from '../protocol/message-queue';
import type { Namespace } from '../protocol/names';
import { type PoppedRecords, splitPopReply } from '../protocol/pop-reply';
import { type Assignment, type AssignmentQueryBody, type BatchAckBody, PopRequests } from '../protocol/pop-requests';
import type { MessageSelector } from '../protocol/selector';
import { fanOut } from '../support/fan-out';
import { type BrokerCaller, subjectOf } from './broker-caller';

/** The messages of a reply that comes too late stay invisible for their whole time, so a pop is given long. */
const POP_TIMEOUT_MS = 10_000;
const EMPTY_ANSWERS = [ResponseCode.POLLING_TIMEOUT, ResponseCode.POLLING_FULL, ResponseCode.PULL_NOT_FOUND];
/** After old messages were deleted, a checkpoint can start far before its messages. A bit set would then be huge. */
const MAX_BIT_SET_SPAN = 8192;
/** A queue without an offset is read from its oldest message. */
const FROM_OLDEST = 0;

const ENGINE_PROBES = 6;

/** How a broker keeps popped messages. `KV` is chosen with `popConsumerKVServiceEnable`. */
export type PopEngine = 'default' | 'KV';

/** What to pop from. The queue's id may be `ANY_QUEUE`. */
export interface PopSource {
  readonly queue: MessageQueue;
  readonly selector: MessageSelector;
  readonly orderly: boolean;
}

export interface PopRequest {
  readonly maxMessages: number;
  readonly invisibleMs: number;
  /** Whether the caller renews the invisible time while it works. */
  readonly autoRenew: boolean;
  /** For an orderly pop. With the id of a pop whose reply was lost, the broker gives those messages again. */
  readonly attemptId?: string | undefined;
}

export interface PopResult {
  /** By queue. A reply may be empty although there are messages, when it meets another pop. */
  readonly parts: readonly PoppedRecords[];
  /** About how many messages are left. */
  readonly rest: number;
}

/** One popped message. */
export interface PopHandle {
  /** The subscribed topic. */
  readonly topic: string;
  readonly brokerName: string;
  readonly checkpoint: Checkpoint;
  readonly offset: number;
}

/** Messages of one checkpoint that are to be acknowledged. */
export interface AckGroup {
  readonly topic: string;
  readonly checkpoint: Checkpoint;
  readonly offsets: readonly number[];
}

/** Why an invisible time is changed. A `release` uses no attempt, on brokers that know `suspend`. */
export interface InvisibleChange {
  readonly invisibleMs: number;
  readonly countsAsAttempt: boolean;
  readonly autoRenew: boolean;
}

/** One group's typed POP requests. Names go in and come out without the namespace. */
export class PopApi {
  readonly #caller: BrokerCaller;
  readonly #namespace: Namespace;
  readonly #group: string;

  constructor({ caller, namespace }: { caller: BrokerCaller; namespace: Namespace }, consumerGroup: string) {
    this.#caller = caller;
    this.#namespace = namespace;
    this.#group = consumerGroup;
  }

  /** The topic that stores the group's messages of one kind. */
  storedTopic(topic: string, retryKind: RetryKind): string {
    const namespace = this.#namespace;
    return namespace.unwrap(storedTopicOf(namespace.wrap(this.#group), namespace.wrap(topic), retryKind));
  }

  /** Takes messages. It is never held, as a held pop cannot be cancelled and would take messages after a shutdown. */
  async pop(source: PopSource, { maxMessages, invisibleMs, autoRenew, attemptId }: PopRequest): Promise<PopResult> {
    const fields = {
      ...this.#waitFields(source, 0),
      maxMsgNums: maxMessages,
      invisibleTime: invisibleMs,
      initMode: FROM_OLDEST,
      attemptId,
      autoRenew,
    };
    const options = { accept: EMPTY_ANSWERS, timeoutMs: POP_TIMEOUT_MS };
    const { code, ext, body } = await this.#caller.call(source.queue.brokerName, PopRequests.pop, fields, options);
    if (code !== ResponseCode.SUCCESS || body.length === 0) return { parts: [], rest: Number(ext.restNum) || 0 };
    const header = readFields(PopRequests.pop.reply, ext);
    return { parts: splitPopReply(header, body), rest: header.restNum };
  }

  /**
   * Pops nothing, to learn whether a broker serves POP and with which engine. Only the default engine spreads pops over
   * several revive queues.
   */
  async engineOf(source: PopSource): Promise<PopEngine> {
    for (let probe = 0; probe < ENGINE_PROBES; probe++) {
      const wait = this.#waitFields({ ...source, orderly: false }, 0);
      const fields = { ...wait, maxMsgNums: 0, invisibleTime: 0, initMode: FROM_OLDEST };
      const reply = await this.#caller.call(source.queue.brokerName, PopRequests.pop, fields, {
        accept: EMPTY_ANSWERS,
      });
      if (Number(reply.ext.reviveQid) > 0) return 'default';
    }
    return 'KV';
  }

  /** Resolves to true as soon as a pop may find something, and to false after `holdMs`. It takes nothing. */
  async awaitMessages(source: PopSource, holdMs: number): Promise<boolean> {
    const [fields, options] = [this.#waitFields(source, holdMs), { timeoutMs: holdMs + POP_TIMEOUT_MS }];
    const reply = await this.#caller.call(source.queue.brokerName, PopRequests.notification, fields, options);
    return readFields(PopRequests.notification.reply, reply.ext).hasMsg;
  }

  /** May be repeated. */
  async ack(brokerName: string, groups: readonly AckGroup[]): Promise<void> {
    const isFar = ({ checkpoint, offsets }: AckGroup): boolean =>
      offsets.some((offset) => offset - checkpoint.startOffset > MAX_BIT_SET_SPAN);
    const near = groups.filter((group) => !isFar(group));
    if (near.length > 0) await this.#batchAck(brokerName, near);
    for (const { topic, checkpoint, offsets } of near.length < groups.length ? groups.filter(isFar) : []) {
      await fanOut(offsets, (offset) =>
        this.#caller.call(brokerName, PopRequests.ack, this.#handleFields({ topic, brokerName, checkpoint, offset })),
      );
    }
  }

  /** Unlike the single form, it needs no right on the POP retry topic. */
  async #batchAck(brokerName: string, groups: readonly AckGroup[]): Promise<void> {
    const group = this.#namespace.wrap(this.#group);
    const acks = groups.map(({ topic, checkpoint, offsets }) => ({
      c: group,
      t: this.#namespace.wrap(topic),
      r: String(checkpoint.retryKind),
      so: checkpoint.startOffset,
      q: checkpoint.queueId,
      rq: checkpoint.reviveQid,
      pt: checkpoint.popTime,
      it: checkpoint.invisibleTime,
      b: encodeOffsetBits(checkpoint.startOffset, offsets),
    }));
    const body: BatchAckBody = { brokerName, acks };
    const subject = subjectOf(groups[0]?.topic, this.#group);
    await this.#caller.call(brokerName, PopRequests.batchAck, {}, { body, subject });
  }

  /**
   * Gives the checkpoint that replaces the handle's. A broker does not check the handle: with one that was used,
   * acknowledged or has expired, the message is delivered once more.
   */
  async changeInvisibleTime(handle: PopHandle, change: InvisibleChange): Promise<Checkpoint> {
    const { brokerName, checkpoint, offset } = handle;
    const reply = await this.#caller.call(brokerName, PopRequests.changeInvisibleTime, {
      ...this.#handleFields(handle),
      invisibleTime: change.invisibleMs,
      suspend: !change.countsAsAttempt,
      autoRenew: change.autoRenew,
    });
    return { ...checkpoint, ...readFields(PopRequests.changeInvisibleTime.reply, reply.ext), startOffset: offset };
  }

  /** The queues that a broker gives to a member, or undefined if it cannot decide at present. */
  async assignments(
    brokerName: string,
    query: Pick<AssignmentQueryBody, 'topic' | 'clientId' | 'strategyName'>,
  ): Promise<Assignment[] | undefined> {
    const namespace = this.#namespace;
    const names = { topic: namespace.wrap(query.topic), consumerGroup: namespace.wrap(this.#group) };
    const body: AssignmentQueryBody = { ...query, ...names, messageModel: 'CLUSTERING' };
    const subject = subjectOf(query.topic, this.#group);
    const reply = await this.#caller.call(brokerName, PopRequests.assignment, {}, { body, subject });
    return readAssignments(reply.body).messageQueueAssignments?.map(({ messageQueue, mode }) => ({
      messageQueue: namespace.unwrapQueue(messageQueue),
      mode,
    }));
  }

  #handleFields({ topic, brokerName, checkpoint, offset }: PopHandle): Values<typeof PopRequests.ack.fields> {
    return {
      consumerGroup: this.#group,
      topic: this.storedTopic(topic, checkpoint.retryKind),
      queueId: checkpoint.queueId,
      offset,
      extraInfo: encodeHandle(checkpoint, brokerName, offset),
    };
  }

  #waitFields({ queue, selector, orderly }: PopSource, holdMs: number): Values<typeof PopRequests.notification.fields> {
    return {
      consumerGroup: this.#group,
      topic: queue.topic,
      queueId: queue.queueId,
      pollTime: holdMs,
      bornTime: 0,
      exp: selector.expression,
      expType: selector.type,
      order: orderly,
    };
  }
}
