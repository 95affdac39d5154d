import { isRefusal } from '../../client/errors';
import { fanOut } from '../../support/fan-out';
import type { TopicRoute } from '../../client/routes';
import { ResponseCode } from '../../protocol/codes';
import type { MessageQueue } from '../../protocol/message-queue';
import { isRetryTopic } from '../../protocol/names';
import { isOutage, messageOf, quote, RocketMQError } from '../../support/errors';
import { Backoff, now, sleep } from '../../support/time';
import type { Member } from '../group/member';
import { SETTLE_MS } from '../group/timings';
import type { ConsumerStore, QueueOffset } from './offset-store';
import { commitOnSlaves } from './slave-commit';

/** How long a peer that has begun to store the group's start offsets may take to finish. */
const PEER_WAIT_MS = 3000;

/**
 * Decides where queues start.
 *
 * `consumeFromWhere` applies once per group and topic: the first member stores a start offset for every queue. From
 * then on a queue with no offset is one that was added later, and is read from its beginning, so nothing is lost.
 * The same holds for all queues of a topic that was missing at that time, or has been created again since.
 */
export class StartOffsets {
  readonly #member: Member;
  readonly #store: ConsumerStore;
  readonly #settled = new Set<string>();
  readonly #new = new Set<string>();
  /** Topics whose note is stored, or is being tried again in the background. */
  readonly #noted = new Set<string>();
  /** Brokers that run 4.x. */
  readonly #inexact = new Set<string>();

  constructor(member: Member, store: ConsumerStore) {
    this.#member = member;
    this.#store = store;
  }

  /** Runs before a topic's first rebalance, over all its queues, also those that cannot be read now. */
  async settle(topic: string, route: TopicRoute | undefined, isMember: boolean): Promise<void> {
    if (this.#noted.has(topic) || isRetryTopic(topic)) return;
    const queues = (route?.queueCounts ?? []).flatMap(({ brokerName, count }) =>
      Array.from({ length: count }, (_, queueId) => ({ topic, brokerName, queueId })),
    );
    if (queues.length > 0 && !this.#settled.has(topic)) await this.#settle(topic, queues, isMember);
    this.#settled.add(topic);
    // The note comes last. A peer that sees it reads every queue without an offset from its beginning.
    const wasKnown = await this.#note(topic, route).catch((cause: unknown) => {
      // Only the note keeps `consumeFromWhere` from skipping the first messages of a topic that is missing now.
      if (route || this.#member.config.consumeFromWhere === 'CONSUME_FROM_FIRST_OFFSET') return;
      throw isOutage(cause) || !this.#store.onBroker ? cause : notStored(topic, cause);
    });
    this.#noted.add(topic);
    if (!wasKnown) void this.#keepNoting(topic);
  }

  /** Whether the group cannot have read a topic before this member. Only the first call says so. */
  takeIsNew(topic: string): boolean {
    return this.#new.delete(topic);
  }

  /** Resolves to true if the topic was known already. */
  async #note(topic: string, route: TopicRoute | undefined): Promise<boolean> {
    const brokerNames = route?.brokerNames.filter((name) => this.#isJoined(name)) ?? [];
    return (!route || brokerNames.length > 0) && this.#store.knownTopics.ensure(topic, brokerNames);
  }

  /** Goes on until the note has been read back, as a write may fail or vanish. */
  async #keepNoting(topic: string): Promise<void> {
    const backoff = new Backoff(1000, 60_000);
    do {
      await backoff.wait(this.#member.closing);
      if (this.#member.closing.aborted) return;
    } while (!(await this.#note(topic, this.#member.instance.routes.cached(topic)).catch(() => false)));
  }

  /** Where `consumeFromWhere` puts a queue that has no offset. */
  async #candidate(queue: MessageQueue): Promise<number> {
    const { consumerGroup, consumeFromWhere, consumeTimestamp, messageModel } = this.#member.config;
    const { queues } = this.#member.instance;
    if (consumeFromWhere === 'CONSUME_FROM_FIRST_OFFSET') return 0;
    if (consumeFromWhere === 'CONSUME_FROM_TIMESTAMP')
      return queues.offsetAt(consumerGroup, queue, consumeTimestamp, true);
    const maxOffset = await queues.maxOffset(queue);
    if (consumeFromWhere === 'CONSUME_FROM_MAX_OFFSET' || messageModel === 'BROADCASTING') return maxOffset;
    // As in Java, a young queue's backlog is delivered.
    return (await queues.committed(consumerGroup, queue, true)).offset ?? maxOffset;
  }

  async #settle(topic: string, queues: readonly MessageQueue[], isMember: boolean): Promise<void> {
    // A broker that cannot be asked can neither be given offsets nor show that there is no history.
    const failure = this.#failureAmong(queues);
    const reachable = failure ? queues.filter(({ brokerName }) => this.#isJoined(brokerName)) : queues;
    const unset = await this.#withoutOffset(reachable);
    if (unset.length === 0 && reachable.length > 0) return;

    // The history is read after the candidates. So if a peer's start() resolved before them, its offsets are seen and kept.
    const candidates = await fanOut(unset, async (queue) => ({ queue, offset: await this.#candidate(queue) }));
    const history = unset.length < reachable.length || (await this.#hasHistory(topic, reachable));
    if (history) return this.#awaitPeer(candidates);
    const brokerNames = [...new Set(reachable.map(({ brokerName }) => brokerName))];
    if (await this.#store.knownTopics.has(topic, brokerNames)) return;
    if (failure) throw failure;
    // A broker crash may have lost start offsets that were earlier than ours. Running members store them again.
    if (candidates.some(({ offset }) => offset > 0) && (await this.#hasPeers(brokerNames))) {
      await sleep(SETTLE_MS, this.#member.closing);
      this.#member.closing.throwIfAborted();
      if (await this.#hasHistory(topic, reachable)) return this.#awaitPeer(candidates);
    }
    if (!isMember && this.#store.onBroker) await this.#createGroup(candidates);
    await this.#store.write(candidates);
    // A slave that was promoted before its next copy of the offsets would take the group for new again.
    if (this.#store.onBroker) await commitOnSlaves(this.#member, candidates);
    this.#new.add(topic);
  }

  /** A 5.x broker refuses offsets until a member's heartbeat, or else a pull, has created the group. */
  async #createGroup(starts: readonly QueueOffset[]): Promise<void> {
    const { consumerGroup } = this.#member.config;
    const onePerBroker = new Map(starts.map((start) => [start.queue.brokerName, start])).values();
    await fanOut(onePerBroker, (start) =>
      this.#member.instance.queues.createGroup(consumerGroup, start.queue).catch((error: unknown) => {
        // The group is created even if the queue cannot be read now. Where it is not, the commit says so.
        if (!isRefusal(error, ResponseCode.NO_PERMISSION, ResponseCode.INVALID_PARAMETER, ResponseCode.SYSTEM_ERROR))
          throw error;
      }),
    );
  }

  /** Whether a broker lists another member that keeps its offsets where this one does. */
  async #hasPeers(brokerNames: readonly string[]): Promise<boolean> {
    if (!this.#store.onBroker) return false;
    const { groups, clientId } = this.#member.instance;
    const lists = await fanOut(brokerNames, (brokerName) =>
      groups.members(brokerName, this.#member.config.consumerGroup).catch((error: unknown) => {
        // This is how a broker says that the group has no member.
        if (isRefusal(error, ResponseCode.SYSTEM_ERROR)) return [];
        throw error;
      }),
    );
    return lists.flat().some((id) => id !== clientId);
  }

  #isJoined(brokerName: string): boolean {
    return this.#member.heartbeats.sessions(brokerName).length > 0;
  }

  #failureAmong(queues: readonly MessageQueue[]): Error | undefined {
    const down = queues.find(({ brokerName }) => !this.#isJoined(brokerName));
    return down && this.#member.heartbeats.notConnected(down.brokerName);
  }

  /** On 4.x a stored 0 looks like no offset, and counts as none. */
  async #withoutOffset(queues: readonly MessageQueue[]): Promise<MessageQueue[]> {
    const stored = await fanOut(queues, async (queue) => {
      if (!this.#store.onBroker) return (await this.#store.read(queue)) !== undefined;
      const { offset, exact } = await this.#member.instance.queues.committed(this.#member.config.consumerGroup, queue);
      if (!exact) this.#inexact.add(queue.brokerName);
      return offset !== undefined && (exact || offset > 0);
    });
    return queues.filter((_, index) => !stored[index]);
  }

  async #hasHistory(topic: string, queues: readonly MessageQueue[]): Promise<boolean> {
    if ((await this.#withoutOffset(queues)).length < queues.length) return true;
    const brokers = new Set(queues.map((queue) => queue.brokerName).filter((name) => this.#inexact.has(name)));
    const listed = await fanOut(brokers, (name) =>
      this.#member.instance.groups.progress(name, this.#member.config.consumerGroup),
    );
    return listed.flat().some(({ queue }) => queue.topic === topic);
  }

  /** Waits for a peer to store the missing start offsets. A queue that would start at 0 needs none. */
  async #awaitPeer(candidates: readonly QueueOffset[]): Promise<void> {
    if (this.#member.config.messageModel === 'BROADCASTING') return;
    let awaited = candidates.filter(({ offset }) => offset > 0).map(({ queue }) => queue);
    for (
      const deadline = now() + PEER_WAIT_MS;
      awaited.length > 0 && now() < deadline && !this.#member.closing.aborted;
    ) {
      await sleep(100, this.#member.closing);
      awaited = await this.#withoutOffset(awaited);
    }
  }
}

function notStored(topic: string, cause: unknown): RocketMQError {
  const message =
    `The topic ${quote(topic)} does not exist, and the group's start on it could not be stored, so its first messages ` +
    `could be skipped. Create the topic, or set consumeFromWhere to CONSUME_FROM_FIRST_OFFSET. ${messageOf(cause)}`;
  return new RocketMQError('START_NOT_STORED', message, { cause, retriable: true });
}
