import { Gate } from '../../dispatch/gate';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import type { MessageSelector } from '../../protocol/selector';
import { RocketMQError } from '../../support/errors';
import { Backoff, now, unlessAborted, within } from '../../support/time';
import type { Member } from '../group/member';
import type { QueueLocks } from '../group/queue-locks';
import { ABORT_GRACE_MS } from '../group/timings';
import type { FinishedList } from '../offsets/finished-list';
import type { ConsumerStore } from '../offsets/offset-store';
import { QueueHistory } from '../offsets/queue-history';
import type { QueueProbe } from '../offsets/queue-probe';
import type { Pauses } from '../pauses';
import type { QueueStatus } from '../status';
import { FinishedHandover } from './finished-handover';
import { KeyedQueue } from './keyed-queue';
import { OwnershipCheck } from './ownership-check';
import { ProcessQueue, type ProcessQueueHost } from './process-queue';
import type { PullAPIWrapper } from './pull-api-wrapper';
import { isTemporaryRefusal } from './pull-refusals';
import { QueueFaults } from './queue-faults';
import { QueueLock } from './queue-lock';
import { QueueMonitor, type Run } from './queue-monitor';
import { QueueProgress } from './queue-progress';
import type { QueueReader } from './queue-reader';

/** What all owned queues of a consumer are read with. */
export interface PullTools {
  readonly store: ConsumerStore;
  readonly probe: QueueProbe;
  readonly puller: PullAPIWrapper;
  readonly host: ProcessQueueHost;
  readonly reader: QueueReader;
  readonly pauses: Pauses;
}

export interface OwnedQueueOptions {
  readonly queue: MessageQueue;
  readonly selector: MessageSelector;
  /** Undefined when the queue is not shared with other members. */
  readonly locks: QueueLocks | undefined;
  readonly isHolderUnknown: (refusedAt: number) => boolean;
  /** Resolves when the route has been looked at once more, as a shutdown does before its last commits. */
  readonly routeChecked: () => Promise<unknown> | undefined;
  readonly onEnded: () => void;
}

/**
 * The steps of one ownership of one queue: lock, read the offset, consume, drain, commit, unlock. Once it has ended
 * nothing can move through it; owning the queue again is a new object.
 */
export class OwnedQueue {
  readonly queue: MessageQueue;
  readonly key: string;
  readonly selector: MessageSelector;
  /** Resolves when the queue is being consumed, or its first attempt has been put off. */
  readonly attempted: Promise<void>;
  readonly lock: QueueLock;
  readonly faults: QueueFaults;
  readonly #member: Member;
  readonly #tools: PullTools;
  readonly #options: OwnedQueueOptions;
  readonly #gate = new Gate(() => this.#run?.queue.wake());
  readonly #progress: QueueProgress;
  readonly #check: OwnershipCheck;
  readonly #history: QueueHistory;
  readonly #monitor: QueueMonitor;
  /** An orderly member without `orderingKey` has one too, since the last owner may have had that option. */
  readonly #finished: FinishedHandover | undefined;
  readonly #leaving = new AbortController();
  #onAttempted: () => void = () => undefined;
  #run: Run | undefined;
  #master: string | undefined;
  #opened: Promise<void> | undefined;
  #released: Promise<void> | undefined;

  constructor(member: Member, tools: PullTools, options: OwnedQueueOptions) {
    const { queue, selector, locks, isHolderUnknown } = options;
    const { store, pauses } = tools;
    this.queue = queue;
    this.key = queueKey(queue);
    this.selector = selector;
    this.#member = member;
    this.#tools = tools;
    this.#options = options;
    this.attempted = new Promise((resolve) => (this.#onAttempted = resolve));
    this.#gate.paused = pauses.covers(queue);
    this.#monitor = new QueueMonitor(member, queue);
    if (member.traits.orderly && locks) this.#finished = new FinishedHandover(member, tools.probe, queue);
    const faults = (this.faults = new QueueFaults(member.health, queue));
    const lock = (this.lock = new QueueLock(member, {
      queue,
      locks,
      isHolderUnknown,
      onSecured: () => (this.#run ? this.follow(now()) : void (this.#opened ??= this.#open())),
      onDelayed: () => this.#onAttempted(),
      onLost: () => this.#lose(),
    }));
    const progress = (this.#progress = new QueueProgress(member, {
      queue,
      store,
      lock,
      faults,
      finished: () => this.#run?.queue.committable,
      onMoved: (offset, byPeer) => this.reset(offset, byPeer ? 'moved' : 'reset'),
    }));
    this.#history = new QueueHistory(member, tools, {
      queue,
      run: () => (lock.ended ? undefined : this.#run?.queue),
      rewind: (offset) => this.#jump(offset),
      reset: (offset) => this.reset(offset),
      commit: () => progress.committer.commit(),
    });
    this.#check = new OwnershipCheck({
      gate: this.#gate,
      lock,
      strict: member.traits.orderly,
      onUnconfirmed: () => progress.committer.markOffsetUnconfirmed(),
      confirmOffset: () => progress.tryCommit(),
      onOpen: () => this.#run?.queue.wake(),
    });
    lock.request();
  }

  /** True from when the queue is being left. */
  get releasing(): boolean {
    return this.#leaving.signal.aborted;
  }

  /** The messages of the present run; undefined until the lock and the offset have been had. */
  get processQueue(): ProcessQueue | undefined {
    return this.#run?.queue;
  }

  /** By `now()`: when a pull was last answered. */
  get answeredAt(): number {
    return this.#run?.loop.answeredAt ?? 0;
  }

  status(): QueueStatus {
    const consuming = this.#gate.paused ? 'paused' : 'consuming';
    const state = this.releasing ? 'releasing' : this.#run ? consuming : 'acquiring';
    const committedOffset = this.#progress.committer.stored ?? null;
    return { ...this.queue, state, committedOffset, ...this.#monitor.describe(this.#run) };
  }

  applyPause(): void {
    this.#gate.paused = this.#tools.pauses.covers(this.queue);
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
    const { committer } = this.#progress;
    this.#progress.approved = this.#run?.queue.committable;
    if (this.#progress.approved === committer.stored && !committer.busy) return;
    if (!this.lock.isTrusted(now())) await this.#options.locks?.sync();
    this.follow(now());
    await committer.commit();
    this.faults.clear('offset');
  }

  /** Goes on from the offset that `find` gives, because the user asks. Nothing is handed out meanwhile. */
  seek(find: () => Promise<number>): Promise<void> {
    return this.#gate.hold(async () => {
      const offset = await find();
      if (!this.lock.ended) this.#begin(offset);
    });
  }

  /** Goes on from `offset` because an operator has reset the group, or another member has stored it. */
  reset(offset: number, reason: 'reset' | 'moved' = 'reset'): void {
    if (!this.#run || this.lock.ended) return;
    this.#monitor.moved(this.#run.queue.committable, offset, reason);
    if (reason === 'reset') this.#history.wasReset(offset);
    this.#jump(offset);
  }

  /** Shuts or opens the gate, and has the stored offset checked, if the term or the master has changed. */
  follow(at: number): void {
    if (!this.#run || this.lock.ended) return;
    this.#check.update(at);
    const [last, master] = [this.#master, this.#member.instance.routes.knownMaster(this.queue.brokerName)];
    this.#master = master ?? last;
    if (last === undefined || last === this.#master) return;
    // The new master may lack the newest messages.
    this.#history.requireCheck();
    this.#run.loop.masterChanged();
  }

  tick(at: number, commitIntervalMs: number): void {
    this.follow(at);
    if (!this.#run || this.releasing) return;
    const { budget } = this.#tools.host;
    if (budget.starved) this.#run.loop.shed(budget.share);
    this.#monitor.tick(this.#run, at);
    this.#history.tick(at);
    this.#progress.tick(at, commitIntervalMs);
    this.#finished?.tick(this.#run.queue, this.#progress.committer.stored);
  }

  /** Hands the queue on. It never rejects. */
  release(): Promise<void> {
    return (this.#released ??= this.#release());
  }

  async #open(): Promise<void> {
    const backoff = new Backoff(100, 1000);
    while (!this.#run && !this.releasing) {
      try {
        this.#check.begin();
        // The topic's start offsets have all been stored, so a queue without one is new.
        const loading = this.#progress.committer.load().then((stored) => stored ?? 0);
        const [offset, inherited] = await Promise.all([loading, this.#finished?.load(loading)]);
        if (this.releasing) return;
        this.faults.clear('offset');
        this.#begin(offset, inherited?.list);
        this.#progress.approved = offset;
        if (inherited?.resetTo !== undefined) this.reset(inherited.resetTo);
        this.follow(now());
        void this.#gate.hold(() => this.#tools.reader.gained?.(this.queue, this.#leaving.signal));
        this.#onAttempted();
      } catch (error) {
        this.faults.failed('offset', error);
        this.#onAttempted();
        await backoff.wait(this.#leaving.signal);
      }
    }
  }

  #jump(offset: number): void {
    if (this.lock.ended) return;
    this.#begin(offset);
    this.#progress.approved = offset;
    this.#progress.committer.forget();
  }

  /** Starts a run at `offset`, in place of any before it. */
  #begin(offset: number, inherited?: FinishedList): void {
    const { host, puller } = this.#tools;
    const { committer } = this.#progress;
    this.#abortRun();
    const source = { queue: this.queue, namespace: this.#member.instance.namespace, tags: this.selector.tags };
    const { health, traits } = this.#member;
    const order = traits.orderingKey && { keyOf: traits.orderingKey, health, previous: this.#run?.queue };
    const queue = order
      ? new KeyedQueue(host, source, this.#gate, offset, order)
      : new ProcessQueue(host, source, this.#gate, offset);
    queue.inherited = inherited;
    const loop = puller.createLoop(queue, this.selector, {
      pendingCheck: () => this.#history.pendingCheck(),
      onPastEnd: () => this.#history.foundPastEnd(),
      onJump: (to) => this.reset(to),
      onExpired: (from, to) => this.#monitor.moved(from, to, 'expired'),
      onUnanswered: () => committer.watch(),
      onFailure: (error) => {
        // Behind a proxy, failed pulls are the only sign that a broker has restarted.
        if (!isTemporaryRefusal(error)) {
          committer.markOffsetUnconfirmed();
          this.#history.requireCheck();
        }
        this.faults.failed('pull', error);
      },
      onRecovery: () => this.faults.clear('pull'),
    });
    this.#run = { queue, loop };
    this.faults.clear('pull');
    if (this.releasing) queue.stop();
    queue.wake();
    loop.pump();
  }

  #abortRun(): void {
    if (!this.#run || this.#run.queue.aborted) return;
    this.#run.queue.abort();
    this.#tools.reader.dispatcher.abort(this.#run.queue);
  }

  async #release(): Promise<void> {
    const { reader } = this.#tools;
    this.#leaving.abort();
    if (this.#run && !this.lock.ended) {
      this.#run.queue.stop();
      const checked = this.#history.finish();
      const drained = await within(this.#member.config.drainTimeoutMs, reader.drain(this.#run.queue));
      await reader.handBack?.(this.#run.queue);
      this.#abortRun();
      if (!drained) {
        const message = `Work on ${this.key} took longer than drainTimeoutMs and was aborted. Its messages will be delivered again.`;
        this.#member.health.fault(this.queue.topic, new RocketMQError('DRAIN_TIMEOUT', message, { retriable: true }));
        reader.lost?.(this.queue);
      }
      await checked;
      await this.#options.routeChecked();
      await this.#progress.commitLast(() => this.follow(now()));
      await this.#finished?.leave(this.#run.queue, this.#progress.committer.stored);
    }
    this.#end(await this.#waitForOrderlyCall());
    this.#options.onEnded();
  }

  /**
   * An orderly queue is kept for as long as its listener runs, or the next owner's call would overlap with it, be that
   * another member or this one again. False if a shutdown has ended the wait.
   */
  async #waitForOrderlyCall(): Promise<boolean> {
    if (!this.#member.traits.orderly) return true;
    const idle = this.#gate.idle();
    await unlessAborted(idle, this.#member.closing).catch(() => undefined);
    return within(ABORT_GRACE_MS, idle);
  }

  #lose(): void {
    const message = `Another member took ${this.key} while this one could not renew its lock. Recent messages may repeat.`;
    this.#leaving.abort();
    void this.#progress.committer.commitIfUnmoved(this.#progress.target);
    this.#abortRun();
    if (this.#run) this.#tools.reader.lost?.(this.queue);
    // A master that was demoted may still hold the lock in our name.
    this.#end(true);
    void this.release();
    this.#member.health.fault(this.queue.topic, new RocketMQError('LOCK_LOST', message, { retriable: true }));
  }

  #end(unlock: boolean): void {
    if (this.lock.ended) return;
    this.lock.end(unlock);
    this.#monitor.end();
    this.#finished?.end();
    this.faults.end();
    this.#onAttempted();
  }
}
