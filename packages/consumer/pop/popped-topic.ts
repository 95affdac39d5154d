import { setMaxListeners } from 'node:events';
import type { PopResult } from '../../client/pop-api';
import type { TopicRoute } from '../../client/routes';
import type { Checkpoint } from '../../protocol/checkpoint';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { ANY_QUEUE } from '../../protocol/pop-requests';
import type { MessageSelector } from '../../protocol/selector';
import { quote, RocketMQError } from '../../support/errors';
import { fanOut } from '../../support/fan-out';
import { nextTurn, now, sleep, within } from '../../support/time';
import type { QueueStatus } from '../status';
import type { PopContext } from './pop-context';
import { PopLoop } from './pop-loop';
import { PopQueue } from './pop-queue';
import { PopStart } from './pop-start';
import type { PopTiming } from './receipt';

/** At shutdown, messages that were read ahead get this long to start. Giving one back hides it for 2 to 3 s. */
const FINISH_BUFFER_MS = 1000;
/** The offsets in `status()` are read this often, or less often if that would take more than 20 requests a second. */
const OFFSETS_INTERVAL_MS = 2000;
const OFFSETS_MS_PER_QUEUE = 100;

/** `held` counts the messages that are popped and not settled. */
export type PopQueueStatus = QueueStatus & { readonly held: number };

/** One topic that a member pops with one selector: a loop for each broker or queue, and the messages that it holds. */
export class PoppedTopic {
  readonly topic: string;
  readonly selector: MessageSelector;
  /** The readable queues that its pops may take from. */
  queues: readonly MessageQueue[] = [];
  readonly #context: PopContext;
  readonly #notPulled: boolean;
  readonly #closing = new AbortController();
  /** By broker. */
  readonly #starts = new Map<string, PopStart>();
  readonly #loops = new Map<string, PopLoop>();
  readonly #stoppingLoops = new Set<Promise<void>>();
  readonly #held = new Map<string, PopQueue>();
  readonly #offsets = new Map<string, { committed: number | undefined; max: number }>();
  #assigned: readonly MessageQueue[] = [];
  #offsetsDueAt = 0;
  /** Set once arriving messages are given back. */
  #stopped = false;

  /** @param notPulled see `PopStartOptions` */
  constructor(context: PopContext, topic: string, selector: MessageSelector, notPulled: boolean) {
    this.topic = topic;
    this.selector = selector;
    this.#context = context;
    this.#notPulled = notPulled;
    setMaxListeners(0, this.#closing.signal);
  }

  get held(): PopQueue[] {
    return [...this.#held.values()];
  }

  /** Whether it pops from all its brokers, so that no pull is left to wait for. */
  get hasBegun(): boolean {
    return this.#starts.size > 0 && [...this.#starts.values()].every(({ isReady }) => isReady);
  }

  /** @param assigned queues, whose id may be `ANY_QUEUE` */
  assign(assigned: readonly MessageQueue[], route: TopicRoute | undefined): void {
    const keys = new Set(assigned.map(queueKey));
    const covers = (queue: MessageQueue): boolean =>
      keys.has(queueKey(queue)) || keys.has(queueKey({ ...queue, queueId: ANY_QUEUE }));
    this.#assigned = assigned;
    this.queues = route?.readQueues.filter(covers) ?? [];
    this.applyPause();
  }

  applyPause(): void {
    for (const queue of this.#held.values()) queue.setPaused(this.#isPaused(queue));
    const wanted = new Map(this.#sources().map((queue) => [queueKey(queue), queue]));
    for (const [key, loop] of this.#loops) {
      if (wanted.has(key)) continue;
      this.#loops.delete(key);
      const stopped = loop.stop().then(() => void this.#stoppingLoops.delete(stopped));
      this.#stoppingLoops.add(stopped);
    }
    for (const [key, queue] of wanted) if (!this.#loops.has(key)) this.#loops.set(key, this.#newLoop(queue));
  }

  memberLeft(): void {
    for (const start of this.#starts.values()) start.memberLeft();
  }

  /** A loop that found the acks backed up waits for this. */
  resumeLoops(): void {
    for (const loop of this.#loops.values()) loop.resume();
  }

  tick(at: number): void {
    for (const loop of this.#loops.values()) loop.tick(at);
    for (const queue of this.#held.values()) queue.tick(at);
    if (at >= this.#offsetsDueAt && !this.#closing.signal.aborted) void this.#readOffsets();
  }

  status(): PopQueueStatus[] {
    const at = now();
    const holding = this.held.filter(({ receipts }) => receipts.length > 0).map(({ queue }) => queue);
    return [...new Map([...this.queues, ...holding].map((queue) => [queueKey(queue), queue]))].map(([key, queue]) => {
      const [held, offsets] = [this.#held.get(key), this.#offsets.get(key)];
      const [oldest] = (held?.receipts ?? [])
        .filter(({ takenAt }) => takenAt <= at)
        .sort((a, b) => a.takenAt - b.takenAt);
      const isPaused = held?.gate.paused ?? this.#context.pauses.covers(queue);
      return {
        ...queue,
        state: this.#closing.signal.aborted ? 'releasing' : isPaused ? 'paused' : 'consuming',
        committedOffset: offsets?.committed ?? null,
        consumedOffset: null,
        pullOffset: null,
        maxOffset: offsets?.max ?? null,
        lag: offsets?.committed === undefined ? null : Math.max(0, offsets.max - offsets.committed),
        buffered: held?.buffered ?? 0,
        held: held?.receipts.length ?? 0,
        oldestUnfinished: oldest ? { offset: oldest.offset, ageMs: Math.round(at - oldest.takenAt) } : null,
      };
    });
  }

  /**
   * Stops popping, waits for running calls, and gives back what is left. It never rejects.
   * @param finishBuffer whether messages that have been popped may still start
   */
  async close(finishBuffer: boolean): Promise<void> {
    const { config, health } = this.#context;
    const drainEndsAt = now() + config.drainTimeoutMs;
    this.#closing.abort();
    this.applyPause();
    const popsEnded = Promise.all(this.#stoppingLoops);
    if (finishBuffer) await this.#finishBuffer(popsEnded, Math.min(drainEndsAt, now() + FINISH_BUFFER_MS));
    this.#stopped = true;
    for (const queue of this.held) queue.stop();
    if (!(await within(drainEndsAt - now(), this.#idle())) && this.held.some(({ receipts }) => receipts.length > 0)) {
      const message = `Listeners of ${quote(this.topic)} did not finish within drainTimeoutMs (${config.drainTimeoutMs} ms), so their messages are delivered again.`;
      health.fault(this.topic, new RocketMQError('DRAIN_TIMEOUT', message));
    }
    for (const queue of this.held) queue.abort();
    const told = popsEnded.then(() => Promise.all(this.held.map((queue) => queue.brokerTold())));
    await within(
      config.requestTimeoutMs,
      told.then(() => this.#storeEnds()),
    );
  }

  async #finishBuffer(popsEnded: Promise<unknown>, until: number): Promise<void> {
    await within(until - now(), popsEnded);
    await nextTurn();
    while (now() < until && this.held.some((queue) => queue.available(now()) > 0)) await sleep(5);
  }

  #idle(): Promise<unknown> {
    return Promise.all(this.held.map(({ gate }) => gate.idle()));
  }

  /** The KV engine stores where a queue's last pop began. The next start, by pull or POP, would repeat that pop. */
  async #storeEnds(): Promise<void> {
    const { instance, config, traits } = this.#context;
    const behind = this.held.filter(
      ({ brokerName }) => !traits.orderly && this.#starts.get(brokerName)?.engine === 'KV',
    );
    await Promise.allSettled(
      behind.map(async ({ queue, lastPop }) => {
        const { offset } = await instance.queues.committed(config.consumerGroup, queue);
        if (lastPop && offset === lastPop.from)
          await instance.queues.commit(config.consumerGroup, [{ queue, offset: lastPop.to }]);
      }),
    );
  }

  /** One pop serves all the queues of a broker, unless each has to wait by itself: in orderly mode, or beside a paused one. */
  #sources(): MessageQueue[] {
    const { pauses, traits } = this.#context;
    if (this.#closing.signal.aborted) return [];
    return this.#assigned.flatMap((assigned) => {
      const { brokerName, queueId } = assigned;
      const all = this.queues.filter(
        (queue) => queue.brokerName === brokerName && [ANY_QUEUE, queue.queueId].includes(queueId),
      );
      const active = all.filter((queue) => !pauses.covers(queue));
      return traits.orderly || active.length < all.length || all.length === 0 ? active : assigned;
    });
  }

  #isPaused({ queue, brokerName }: PopQueue): boolean {
    const { pauses } = this.#context;
    if (queue.topic === this.topic) return pauses.covers(queue);
    // Any pop of a broker may bring retries, so they run for as long as one of its queues does.
    const own = this.queues.filter((other) => other.brokerName === brokerName);
    return own.length > 0 ? own.every((other) => pauses.covers(other)) : pauses.coversTopic(this.topic);
  }

  #startOn(brokerName: string): PopStart {
    const options = { topic: this.topic, brokerName, notPulled: this.#notPulled, signal: this.#closing.signal };
    const start = this.#starts.get(brokerName) ?? new PopStart(this.#context, options);
    this.#starts.set(brokerName, start);
    return start;
  }

  #newLoop(queue: MessageQueue): PopLoop {
    return new PopLoop(this.#context, {
      source: { queue, selector: this.selector, orderly: this.#context.traits.orderly },
      prepare: this.#startOn(queue.brokerName).prepare,
      onPopped: (result, timing) => this.#accept(queue.brokerName, result, timing),
    });
  }

  #accept(brokerName: string, { parts }: PopResult, timing: PopTiming): Promise<void> | undefined {
    let held: PopQueue | undefined;
    for (const part of parts) (held = this.#heldFor(brokerName, part.checkpoint)).accept(part, timing);
    return held?.orderly ? held.settled() : undefined;
  }

  #heldFor(brokerName: string, { retryKind, queueId }: Checkpoint): PopQueue {
    const { api, instance } = this.#context;
    const queue = { topic: retryKind === 0 ? this.topic : api.storedTopic(this.topic, retryKind), brokerName, queueId };
    let held = this.#held.get(queueKey(queue));
    if (held && (!held.aborted || this.#stopped)) return held;
    const source = { queue: Object.freeze(queue), namespace: instance.namespace, tags: this.selector.tags };
    this.#held.set(queueKey(queue), (held = new PopQueue(this.#context, this.topic, source)));
    held.setPaused(this.#isPaused(held));
    if (this.#stopped) held.stop();
    return held;
  }

  async #readOffsets(): Promise<void> {
    const { instance, config, heartbeats } = this.#context;
    const reachable = this.queues.filter(({ brokerName }) => heartbeats.session(brokerName));
    this.#offsetsDueAt = Infinity;
    await fanOut(reachable, async (queue) => {
      const { offset: committed } = await instance.queues.committed(config.consumerGroup, queue);
      this.#offsets.set(queueKey(queue), { committed, max: await instance.queues.maxOffset(queue) });
      // The loops report a broker that fails.
    }).catch(() => undefined);
    this.#offsetsDueAt = now() + Math.max(OFFSETS_INTERVAL_MS, OFFSETS_MS_PER_QUEUE * this.queues.length);
  }
}
