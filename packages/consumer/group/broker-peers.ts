import type { LockOwner } from '../../client/group-api';
import type { Session } from '../../client/heartbeats';
import { nameOfSeat } from '../../protocol/member-lock-ids';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { retryTopicOf } from '../../protocol/names';
import { now, sleep } from '../../support/time';
import type { Member } from './member';
import { AbandonedLocks } from './abandoned-locks';
import { MemberLocks } from './member-locks';
import { PeerArrival } from './peer-arrival';
import { PeerQueues } from './peer-queues';
import { PeerWatch } from './peer-watch';
import { Presence, type Term } from './presence';
import { QueueLocks } from './queue-locks';
import { ANSWER_MS, HOLDERS_FIRST_MS, LOCK_LIFE_MS, lockTimes, PROXY_SETTLE_MS } from './timings';

/** Most handovers are over within this, and need no search for dead members. */
const USUAL_HANDOVER_MS = 200;
const LEAVE_POLL_MS = 20;

export interface BrokerPeersOptions {
  readonly brokerName: string;
  /** Every queue of the group's topics. */
  readonly allQueues: () => readonly MessageQueue[];
  /** Whether any broker gives a reason to challenge a peer. A frozen member is frozen for all brokers. */
  readonly isSuspect: (clientId: string) => boolean;
  /** Called when `absent` has changed. */
  readonly onAbsentChange: () => void;
}

/** How this member shares one broker with its peers: its presence, its queue locks, and which peers are gone. */
export class BrokerPeers {
  readonly queueLocks: QueueLocks;
  readonly #member: Member;
  readonly #brokerName: string;
  readonly #presence: Presence;
  readonly #arrival: PeerArrival;
  readonly #watch: PeerWatch;
  readonly #peerQueues: PeerQueues;
  /** All other queues, for a while after the members change. A frozen peer keeps the locks of its former share. */
  readonly #otherQueues: PeerQueues;
  readonly #allQueues: () => MessageQueue[];
  /** Undefined if locks are left to expire. */
  readonly #abandoned: AbandonedLocks | undefined;
  /** Undefined until the members are known. */
  #ring: readonly string[] | undefined;
  #lastChange = { members: '', at: 0 };

  constructor(member: Member, { brokerName, allQueues, isSuspect, onAbsentChange }: BrokerPeersOptions) {
    const { instance, heartbeats, config, traits, health } = member;
    const { clientId, groups } = instance;
    const { renewMs, releaseAfterMs } = lockTimes(traits.orderly, traits.orderlyLeaseMs);
    const locks = new MemberLocks(groups, brokerName, config.consumerGroup);
    const sessions = (): Session[] => heartbeats.sessions(brokerName);
    this.#member = member;
    this.#brokerName = brokerName;
    this.#allQueues = () => allQueues().filter((queue) => queue.brokerName === brokerName);
    this.#presence = new Presence({
      brokerName,
      clientId,
      heartbeats,
      locks,
      wantsSeat: releaseAfterMs !== undefined,
      onTerm: () => this.queueLocks.tick(now()),
    });
    this.queueLocks = new QueueLocks({
      groups,
      brokerName,
      renewMs,
      presence: this.#presence,
      ownerIn: ({ seat }) => this.#owner(seat === undefined ? clientId : nameOfSeat(seat)),
      sessions,
      mayTakeNewLocks: (term) => this.#isSettled(term),
    });
    this.#arrival = new PeerArrival({
      locks,
      sessions,
      ring: () => this.#ring ?? [],
      isCurrent: (term) => this.#presence.term(now()) === term,
      closing: member.closing,
      onSettled: () => void this.queueLocks.sync(),
    });
    this.#peerQueues = new PeerQueues(instance.queues, config.consumerGroup);
    this.#otherQueues = new PeerQueues(instance.queues, config.consumerGroup);
    this.#watch = new PeerWatch({
      locks,
      isSuspect,
      onChange: onAbsentChange,
      onDead: (member) => {
        this.#abandoned?.peerDied();
        const message = 'The broker lists a member that has left or does not run, so this one takes over its queues.';
        health.warn(`absent ${brokerName}`, { brokerName, member }, message);
      },
    });
    if (releaseAfterMs === undefined) return;
    this.#abandoned = new AbandonedLocks({
      clientId,
      locks,
      releaseAfterMs,
      liveMembers: async ({ session }) =>
        (await groups.members(brokerName, config.consumerGroup, session.address)).filter(
          (id) => !this.#watch.isDead(id),
        ),
      allQueues: this.#allQueues,
      release: async (name, queues) => {
        await groups.unlock(brokerName, this.#owner(name), queues);
        this.queueLocks.retryRefused();
      },
    });
  }

  /** The listed peers whose queues on this broker are ours for now. */
  get absent(): string[] {
    return this.#watch.absent;
  }

  /** Whether the locks of all members that are known to be dead have been released since `time`. */
  hasClearedSince(time: number): boolean {
    return (this.#abandoned?.clearedAt ?? -Infinity) > time;
  }

  /** Whether queues or locks on this broker are stuck, or the peer is absent here. */
  suspects(clientId: string): boolean {
    if (this.#peerQueues.anyStuck || this.#otherQueues.anyStuck || this.absent.includes(clientId)) return true;
    return this.queueLocks.refusedSince(now() - ANSWER_MS).length > 0;
  }

  /**
   * @param members every listed member
   * @param ring the peers that keep a presence lock, beginning with the one after this member
   * @param peerQueues the queues of the first few of those
   */
  setPeers(members: readonly string[], ring: readonly string[], peerQueues: readonly MessageQueue[]): void {
    if (members.length === 0) return;
    this.#ring = ring;
    this.#abandoned?.noteMembers(members);
    this.#watch.setRing(ring);
    this.#peerQueues.watch(peerQueues.filter(({ brokerName }) => brokerName === this.#brokerName));
    if (members.join() !== this.#lastChange.members) this.#lastChange = { members: members.join(), at: now() };
    // With a single peer, a lock that it keeps is refused to this member, which is reason enough.
    const watchesAll = ring.length > 1 && now() - this.#lastChange.at < LOCK_LIFE_MS;
    const watched = new Set(peerQueues.map(queueKey));
    this.#otherQueues.watch(watchesAll ? this.#allQueues().filter((queue) => !watched.has(queueKey(queue))) : []);
  }

  membersChanged(): void {
    this.#watch.checkSoon();
    this.#abandoned?.checkSoon();
  }

  tick(at: number, isLeaving: boolean): void {
    this.#presence.tick(at);
    this.queueLocks.tick(at);
    const term = this.#presence.term(at);
    if (!term || isLeaving || !this.#isSettled(term)) return;
    this.#watch.tick(at, term);
    this.#peerQueues.tick(at);
    this.#otherQueues.tick(at);
    // An orderly lock must never be released while its holder trusts it, so the member list has to be complete.
    const { traits, instance } = this.#member;
    const { address, since } = term.session;
    if (traits.orderly && instance.transport.isProxy(address) && at < since + PROXY_SETTLE_MS) return;
    this.#abandoned?.tick(at, term, () => this.queueLocks.refusedSince(now() - USUAL_HANDOVER_MS));
  }

  /** Waits for the releases to reach the broker, through a lost request or a reconnect, and then ends the presence. */
  async leave(): Promise<void> {
    const { heartbeats, config } = this.#member;
    const [startedAt, timeoutMs] = [now(), config.requestTimeoutMs];
    const maxWaitMs = (): number => (heartbeats.session(this.#brokerName) ? 2 * timeoutMs : HOLDERS_FIRST_MS);
    if (heartbeats.session(this.#brokerName)) await this.queueLocks.sync();
    while (this.queueLocks.isReleasing && now() - startedAt < maxWaitMs()) await sleep(LEAVE_POLL_MS);
    await this.#presence.end();
  }

  /**
   * Orderly members lock under the group's name, as Java's do. Others lock under its retry topic's name, which an ACL
   * treats as the group: a lock under the real name would make a 5.x broker dead-letter retries sent by the fallback.
   * A lease is part of the holder's name, so a member never releases the lock of one that has another lease or none.
   */
  #owner(name: string): LockOwner {
    const { config, traits } = this.#member;
    return {
      consumerGroup: traits.orderly ? config.consumerGroup : retryTopicOf(config.consumerGroup),
      clientId: traits.orderlyLeaseMs === undefined ? name : `${name}#lease-${traits.orderlyLeaseMs}`,
    };
  }

  #isSettled(term: Term): boolean {
    return this.#ring !== undefined && this.#arrival.isSettled(term);
  }
}
