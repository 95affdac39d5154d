import { SerialTask } from '../../support/serial-task';
import { compareQueues, type MessageQueue, queueKey } from '../../protocol/message-queue';
import { RocketMQError } from '../../support/errors';
import { Backoff, now, sleep, unlessAborted, within } from '../../support/time';
import type { Health } from '../health';
import type { LitePullConfig } from './lite-pull-options';

const GATHER_MS = 10;
const SOURCE = 'onAssigned';

/** A queue that has become ours, and for which `onAssigned` has not succeeded yet. */
interface GainedQueue {
  readonly queue: MessageQueue;
  readonly leaving: AbortSignal;
  readonly gainedAt: number;
  /** When the call that is running for it began. */
  calledAt: number | undefined;
  onCallEnded: (succeeded: boolean) => void;
}

/**
 * Calls the user's `onAssigned` and `onRevoked`, in the order of events, with the queues that changed together.
 * Only its own queues wait for an `onAssigned`, so one that hangs holds up nothing else.
 */
export class RebalanceCallbacks {
  readonly #config: LitePullConfig;
  readonly #health: Health;
  readonly #task = new SerialTask(() => this.#run());
  readonly #waiting = new Map<string, GainedQueue>();
  readonly #toAssign: GainedQueue[] = [];
  /** Queues for which `onAssigned` has been called, and `onRevoked` not yet. */
  readonly #told = new Set<string>();
  readonly #toRevoke: MessageQueue[] = [];
  readonly #lost: MessageQueue[] = [];

  constructor(config: LitePullConfig, health: Health) {
    this.#config = config;
    this.#health = health;
  }

  /** Whether a queue has waited for `onAssigned` for longer than `stalledAfterMs`. */
  get stalled(): boolean {
    return this.#firstStalled() !== undefined;
  }

  /** Whether every queue waits for a call that has run for longer than `stalledAfterMs`. */
  get allHang(): boolean {
    if (this.#told.size > 0 || this.#waiting.size === 0) return false;
    return [...this.#waiting.values()].every(({ calledAt }) => this.#isLongAgo(calledAt));
  }

  /** Whether a queue's messages are held back until `onAssigned` succeeds. */
  holdsBack(queue: MessageQueue): boolean {
    return this.#waiting.has(queueKey(queue));
  }

  /** Resolves once `onAssigned` has succeeded for the queue, since without its seek the wrong messages would come. */
  async assigned(queue: MessageQueue, leaving: AbortSignal): Promise<void> {
    const key = queueKey(queue);
    if (!this.#config.onAssigned) return void this.#told.add(key);
    const gained: GainedQueue = { queue, leaving, gainedAt: now(), calledAt: undefined, onCallEnded: () => undefined };
    this.#waiting.set(key, gained);
    const backoff = new Backoff(500, 5000);
    // Offsets arrive queue by queue; this gathers those of one rebalance into one call.
    await sleep(GATHER_MS, leaving);
    while (!leaving.aborted) {
      const call = new Promise<boolean>((resolve) => (gained.onCallEnded = resolve));
      this.#toAssign.push(gained);
      void this.#task.run();
      if (await unlessAborted(call, leaving).catch(() => false)) break;
      await backoff.wait(leaving);
    }
    if (this.#waiting.get(key) === gained) this.#waiting.delete(key);
  }

  async revoked(queue: MessageQueue, lost: boolean): Promise<void> {
    if (!this.#told.delete(queueKey(queue))) return;
    (lost ? this.#lost : this.#toRevoke).push(queue);
    await this.#task.run();
  }

  tick(): void {
    const stalled = this.#firstStalled();
    if (!stalled) {
      this.#health.clear(SOURCE);
      return;
    }
    const message = `onAssigned hangs or keeps throwing, so no message of ${queueKey(stalled.queue)} is delivered. Queues that wait for it: ${this.#waiting.size}.`;
    this.#health.raise(SOURCE, SOURCE, new RocketMQError('STALLED', message, { retriable: true }));
  }

  #firstStalled(): GainedQueue | undefined {
    return [...this.#waiting.values()].find(({ gainedAt }) => this.#isLongAgo(gainedAt));
  }

  #isLongAgo(at: number | undefined): boolean {
    return at !== undefined && now() - at > this.#config.stalledAfterMs;
  }

  async #run(): Promise<void> {
    const { onRevoked } = this.#config;
    for (const [list, lost] of [
      [this.#lost, true],
      [this.#toRevoke, false],
    ] as const) {
      const queues = list.splice(0);
      if (queues.length === 0 || !onRevoked) continue;
      await within(
        this.#config.drainTimeoutMs,
        this.#call('onRevoked', () => onRevoked(queues.sort(compareQueues), { lost })),
      );
    }
    const gained = this.#toAssign.splice(0).filter(({ leaving }) => !leaving.aborted);
    if (gained.length > 0) void this.#callOnAssigned(gained);
  }

  async #callOnAssigned(gained: readonly GainedQueue[]): Promise<void> {
    for (const each of gained) each.calledAt = now();
    const queues = gained.map(({ queue }) => queue).sort(compareQueues);
    const succeeded = await this.#call('onAssigned', () => this.#config.onAssigned?.(queues));
    for (const each of gained) {
      each.calledAt = undefined;
      if (succeeded) this.#noteTold(each);
      each.onCallEnded(succeeded);
    }
  }

  /** A queue that was left during its `onAssigned` is reported as lost now, unless it has become ours again. */
  #noteTold({ queue, leaving }: GainedQueue): void {
    const key = queueKey(queue);
    if (leaving.aborted && (this.#waiting.get(key)?.leaving.aborted === false || this.#told.has(key))) return;
    this.#told.add(key);
    if (leaving.aborted) void this.revoked(queue, true);
  }

  async #call(name: string, callback: () => unknown): Promise<boolean> {
    try {
      await callback();
      return true;
    } catch (cause) {
      const message = `${name} threw. The cause of the fault event has the error.`;
      this.#health.fault(name, new RocketMQError('CALLBACK_FAILED', message, { cause, retriable: true }));
      return false;
    }
  }
}
