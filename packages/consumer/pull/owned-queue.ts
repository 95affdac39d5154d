import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import type { MessageSelector } from '../../protocol/selector';
import { ConnectionError, RocketMQError } from '../../support/errors';
import { Backoff, now, unlessAborted, within } from '../../support/time';
import type { ConsumerParts } from '../consumer-parts';
import { QueueCommitter } from '../offsets/queue-committer';
import { RemoteBrokerOffsetStore } from '../offsets/remote-broker-offset-store';
import { QueueHistory } from '../offsets/queue-history';
import { ProcessQueue } from './process-queue';
import type { PullLoop } from './pull-loop';
import { isPassingRefusal } from './pull-refusals';
import { QueueGate } from './queue-gate';
import type { QueueStatus } from '../status';
import { commitLast, commitOnSlaves } from './last-commit';
import { OwnershipCheck } from './ownership-check';
import { QueueFaults } from './queue-faults';
import { QueueLease } from './queue-lease';
import type { QueueLocks } from '../group/queue-locks';
import { QueueMonitor } from './queue-monitor';
import { HANDOVER_SLACK_MS, lockTimes } from '../group/timings';

/** In a shutdown: how long an aborted orderly listener gets to return before its lock is left to expire. */
const ABORT_GRACE_MS = 500;

export interface OwnedQueueOptions {
  readonly queue: MessageQueue;
  readonly selector: MessageSelector;
  /** Undefined when the queue is not shared with other members. */
  readonly locks: QueueLocks | undefined;
  readonly isAlone: () => boolean;
  /** Resolves when the route has been looked at once more, as a shutdown does before its last commits. */
  readonly routeChecked: () => Promise<unknown> | undefined;
  readonly onEnded: () => void;
}

/**
 * One ownership of one queue: lock, read the offset, consume, drain, commit, unlock. Once it has ended nothing can
 * move through it; owning the queue again is a new object.
 */
export class OwnedQueue {
  readonly queue: MessageQueue;
  readonly key: string;
  readonly selector: MessageSelector;
  /** Resolves when the queue is being consumed, or its first attempt has been put off. */
  readonly attempted: Promise<void>;
  /** True from when the queue is being left. */
  releasing = false;
  readonly #parts: ConsumerParts;
  readonly #options: OwnedQueueOptions;
  readonly #gate = new QueueGate(() => this.#run?.queue.wake());
  readonly #lease: QueueLease | undefined;
  readonly #committer: QueueCommitter;
  readonly #check: OwnershipCheck;
  readonly #history: QueueHistory;
  readonly #monitor: QueueMonitor;
  readonly #faults: QueueFaults;
  readonly #leaving = new AbortController();
  #onAttempted: () => void = () => undefined;
  #run: { readonly queue: ProcessQueue; readonly loop: PullLoop } | undefined;
  /** Without `autoCommit`: the offset that the user has asked to commit. */
  #approved: number | undefined;
  #master: string | undefined;
  #opening = false;
  #ended = false;
  #released: Promise<void> | undefined;

  constructor(parts: ConsumerParts, options: OwnedQueueOptions) {
    const { queue, locks } = options;
    const { routes } = parts.instance;
    this.queue = queue;
    this.key = queueKey(queue);
    this.selector = options.selector;
    this.#parts = parts;
    this.#options = options;
    this.attempted = new Promise((resolve) => (this.#onAttempted = resolve));
    this.#gate.paused = parts.pauses.covers(queue);
    this.#monitor = new QueueMonitor(parts, queue);
    this.#faults = new QueueFaults(parts.health, queue);
    this.#committer = new QueueCommitter({
      queue,
      store: parts.store,
      target: () => this.#checkedTarget(),
      position: () => this.#run?.queue.committable ?? 0,
      master: () => {
        const master = routes.knownMaster(queue.brokerName);
        return master !== undefined && routes.reader(queue.brokerName) === master ? master : undefined;
      },
      refreshRoute: () =>
        routes.refresh(queue.topic).then(
          () => true,
          () => routes.addressesOf(queue.brokerName).length < 2,
        ),
      readsAlongside: parts.subscriptions.assigned !== undefined,
      onMoved: (offset, byPeer) => this.reset(offset, byPeer ? 'moved' : 'reset'),
    });
    this.#history = new QueueHistory(parts, {
      queue,
      run: () => (this.#ended ? undefined : this.#run?.queue),
      rewind: (offset) => this.#jump(offset),
      reset: (offset) => this.reset(offset),
      commit: () => this.#committer.commit(),
    });
    this.#lease = locks && this.#newLease();
    this.#check = new OwnershipCheck({
      gate: this.#gate,
      strict: parts.traits.orderly,
      term: (at) => (locks ? locks.term(at) : parts.heartbeats.session(queue.brokerName)),
      trustUntil: locks && ((at) => this.#trustUntil(at)),
      onDoubt: () => this.#committer.markOffsetUnconfirmed(),
      confirmOffset: () => this.#commitQuietly(),
      onOpen: () => this.#run?.queue.wake(),
    });
    if (this.#lease) locks?.want(queue, this.#lease);
    else void this.#open();
  }

  /** The messages of the present run; undefined until the lock and the offset have been had. */
  get processQueue(): ProcessQueue | undefined {
    return this.#run?.queue;
  }

  /** By `now()`: when a pull was last answered. */
  get answeredAt(): number {
    return this.#run?.loop.answeredAt ?? 0;
  }

  get locked(): boolean {
    return this.#lease?.held ?? false;
  }

  get hopeless(): boolean {
    return this.#faults.hopeless;
  }

  /** Whether its requests have been failing lately, as they do on a master that has been replaced. */
  get failing(): boolean {
    return this.#faults.failing && !this.hopeless;
  }

  status(): QueueStatus {
    const consuming = this.#gate.paused ? 'paused' : 'consuming';
    const state = this.releasing ? 'releasing' : this.#run ? consuming : 'acquiring';
    return {
      ...this.queue,
      state,
      committedOffset: this.#committer.stored ?? null,
      ...this.#monitor.describe(this.#run),
    };
  }

  applyPause(): void {
    this.#gate.paused = this.#parts.pauses.covers(this.queue);
    // A paused queue gives its room to the others.
    if (this.#gate.paused) this.#run?.loop.shed(0);
    this.pullMore();
    this.#run?.queue.wake();
  }

  /** Sends whatever pulls there is now room for. */
  pullMore(): void {
    this.#run?.loop.pump();
  }

  /** Stores the offset of what has finished. */
  async commit(): Promise<void> {
    this.#approved = this.#run?.queue.committable;
    if (this.#approved === this.#committer.stored && !this.#committer.busy) return;
    if (!this.#isTrusted(now())) await this.#options.locks?.sync();
    this.follow(now());
    await this.#committer.commit();
    this.#faults.clear('offset');
  }

  /** Goes on from the offset that `find` gives, at the user's wish. Nothing is handed out meanwhile. */
  seek(find: () => Promise<number>): Promise<void> {
    return this.#gate.hold(async () => {
      const offset = await find();
      if (!this.#ended) this.#begin(offset);
    });
  }

  /** Goes on from `offset` because an operator has reset the group, or another member has stored it. */
  reset(offset: number, reason: 'reset' | 'moved' = 'reset'): void {
    if (!this.#run || this.#ended) return;
    this.#monitor.moved(this.#run.queue.committable, offset, reason);
    if (reason === 'reset') this.#history.wasReset(offset);
    this.#jump(offset);
  }

  /** Shuts or opens the gate, and doubts the stored offset, if the term or the master has changed. */
  follow(at: number): void {
    if (!this.#run || this.#ended) return;
    this.#check.update(at);
    const [last, master] = [this.#master, this.#parts.instance.routes.knownMaster(this.queue.brokerName)];
    this.#master = master ?? last;
    if (last === undefined || last === this.#master) return;
    // The new master may lack the newest messages.
    this.#history.requireCheck();
    this.#run.loop.masterChanged();
  }

  tick(at: number, commitIntervalMs: number): void {
    this.follow(at);
    if (!this.#run || this.releasing) return;
    const { budget } = this.#parts.host;
    if (budget.starved) this.#run.loop.shed(budget.share);
    this.#monitor.tick(this.#run, at);
    this.#history.tick(at);
    if (this.#isTrusted(at) && this.#committer.isDue(this.#target(), at, commitIntervalMs)) void this.#commitQuietly();
  }

  /** Hands the queue on. It never rejects. */
  release(): Promise<void> {
    return (this.#released ??= this.#release());
  }

  #newLease(): QueueLease {
    const { config, health, traits } = this.#parts;
    return new QueueLease({
      queue: this.queue,
      health,
      strict: traits.orderly,
      trustMs: lockTimes(traits.orderly, traits.orderlyLeaseMs).trustMs,
      patienceMs: config.drainTimeoutMs + HANDOVER_SLACK_MS,
      isAlone: this.#options.isAlone,
      onlySlaveIsUp: () => this.#onlySlaveIsUp(),
      onSecured: () => (this.#run ? this.follow(now()) : void this.#open()),
      onDelayed: () => this.#onAttempted(),
      onLost: () => this.#lose(),
    });
  }

  async #open(): Promise<void> {
    if (this.#opening) return;
    this.#opening = true;
    const { reader } = this.#parts;
    const backoff = new Backoff(100, 1000);
    while (!this.#run && !this.releasing) {
      try {
        this.#check.begin();
        // The topic's start offsets have all been stored, so a queue without one is new.
        const offset = (await this.#committer.load()) ?? 0;
        if (this.releasing) return;
        this.#faults.clear('offset');
        this.#begin(offset);
        this.#approved = offset;
        this.follow(now());
        void this.#gate.hold(() => reader.gained(this.queue, this.#leaving.signal));
        this.#onAttempted();
      } catch (error) {
        this.#faults.failed('offset', error);
        this.#onAttempted();
        await backoff.wait(this.#leaving.signal);
      }
    }
  }

  #jump(offset: number): void {
    if (this.#ended) return;
    this.#begin(offset);
    this.#approved = offset;
    this.#committer.forget();
  }

  /** Starts a run at `offset`, in place of any before it. */
  #begin(offset: number): void {
    const { host, puller, instance } = this.#parts;
    this.#abortRun();
    const source = { queue: this.queue, namespace: instance.namespace, tags: this.selector.tags };
    const queue = new ProcessQueue(host, source, this.#gate, offset);
    const loop = puller.createLoop(queue, this.selector, {
      pendingCheck: () => this.#history.pendingCheck(),
      onPastEnd: () => this.#history.foundPastEnd(),
      onJump: (to) => this.reset(to),
      onExpired: (from, to) => this.#monitor.moved(from, to, 'expired'),
      onUnanswered: () => this.#committer.watch(),
      onFailure: (error) => {
        // Behind a proxy, failed pulls are the only sign that a broker has restarted.
        if (!isPassingRefusal(error)) {
          this.#committer.markOffsetUnconfirmed();
          this.#history.requireCheck();
        }
        this.#faults.failed('pull', error);
      },
      onRecovery: () => this.#faults.clear('pull'),
    });
    this.#run = { queue, loop };
    this.#faults.clear('pull');
    if (this.releasing) queue.stop();
    queue.wake();
    loop.pump();
  }

  #leave(): void {
    this.releasing = true;
    this.#leaving.abort();
  }

  #abortRun(): void {
    if (!this.#run || this.#run.queue.aborted) return;
    this.#run.queue.abort();
    this.#parts.reader.aborted(this.#run.queue);
  }

  #target(): number | undefined {
    return this.#parts.traits.autoCommit ? this.#run?.queue.committable : this.#approved;
  }

  #isTrusted(at: number): boolean {
    return !this.#ended && at < this.#trustUntil(at);
  }

  #trustUntil(at: number): number {
    return this.#lease?.trustUntil(this.#options.locks?.term(at)) ?? Infinity;
  }

  #checkedTarget(): number | undefined {
    if (this.#isTrusted(now())) return this.#target();
    if (this.#ended && this.#target() === this.#committer.stored) return undefined;
    throw new ConnectionError(`Cannot commit ${this.key} until its broker confirms that the queue is still ours.`);
  }

  async #commitQuietly(): Promise<boolean> {
    try {
      await this.#committer.commit();
      this.#faults.clear('offset');
      return true;
    } catch (error) {
      this.#faults.failed('offset', error);
      return false;
    }
  }

  async #release(): Promise<void> {
    const { config, reader } = this.#parts;
    this.#leave();
    if (this.#run && !this.#ended) {
      this.#run.queue.stop();
      const checked = this.#history.finish();
      const drained = await within(config.drainTimeoutMs, reader.drain(this.#run.queue));
      await reader.handBack?.(this.#run.queue);
      this.#abortRun();
      if (!drained) this.#reportUndrained();
      await checked;
      await this.#commitLast();
    }
    if ((await this.#outwaitListener()) && !this.#ended) this.#options.locks?.release(this.queue);
    this.#end();
    this.#options.onEnded();
  }

  /**
   * An orderly queue is kept for as long as its listener runs, or the next owner's call would overlap with it, be that
   * another member or this one again. False if a shutdown has ended the wait.
   */
  async #outwaitListener(): Promise<boolean> {
    if (!this.#parts.traits.orderly) return true;
    const idle = this.#gate.idle();
    await unlessAborted(idle, this.#parts.closing).catch(() => undefined);
    return within(ABORT_GRACE_MS, idle);
  }

  #reportUndrained(): void {
    const message = `Work on ${this.key} outlasted drainTimeoutMs and was aborted. Its messages will be delivered again.`;
    this.#parts.health.fault(this.queue.topic, new RocketMQError('DRAIN_TIMEOUT', message, { retriable: true }));
    this.#parts.reader.lost(this.queue);
  }

  async #commitLast(): Promise<void> {
    const { config, health, closing } = this.#parts;
    const committer = this.#committer;
    // While its broker is down nobody can consume the queue, and only we can mend an offset that a crash has set back.
    const mayOutwaitBroker = (): boolean => this.#lease !== undefined && !closing.aborted && !this.#onlySlaveIsUp();
    const isUnsaved = (): boolean => committer.busy || ![undefined, committer.stored].includes(this.#target());
    // A lock that is not trusted is soon confirmed or refused, unless the master is down.
    const mayCheck = (): boolean =>
      this.#isTrusted(now()) || this.#isMasterUp() || this.#onlySlaveIsUp() || mayOutwaitBroker();
    const isDue = (): boolean => {
      this.follow(now());
      return !this.#ended && (isUnsaved() || (committer.isUnconfirmed && mayCheck()));
    };
    await this.#options.routeChecked();
    const fault = await commitLast({
      key: this.key,
      committer,
      faults: this.#faults,
      timeoutMs: config.requestTimeoutMs,
      isDue,
      mayOutwaitBroker,
      onMasterDown: async () => {
        const offset = this.#parts.store instanceof RemoteBrokerOffsetStore ? this.#target() : undefined;
        if (offset !== undefined && this.#onlySlaveIsUp()) await commitOnSlaves(this.#parts, this.queue, offset);
      },
    });
    if (fault) health.fault(this.queue.brokerName, fault);
  }

  #isMasterUp(): boolean {
    return this.#parts.heartbeats.session(this.queue.brokerName) !== undefined;
  }

  #onlySlaveIsUp(): boolean {
    return !this.#isMasterUp() && this.#parts.heartbeats.sessions(this.queue.brokerName).length > 0;
  }

  #lose(): void {
    const { health, reader } = this.#parts;
    const message = `Another member took ${this.key} while this one was out of touch. Recent messages may repeat.`;
    this.#leave();
    void this.#committer.commitIfUnmoved(this.#target());
    this.#abortRun();
    if (this.#run) reader.lost(this.queue);
    // A master that was demoted may still hold the lock in our name.
    this.#options.locks?.release(this.queue);
    this.#end();
    void this.release();
    health.fault(this.queue.topic, new RocketMQError('LOCK_LOST', message, { retriable: true }));
  }

  #end(): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#options.locks?.forget(this.queue);
    this.#lease?.end();
    this.#monitor.end();
    this.#faults.end();
    this.#onAttempted();
  }
}
