import { SerialTask } from '../../client/serial-task';
import { compareQueues, type MessageQueue, queueKey } from '../../protocol/message-queue';
import { RocketMQError } from '../../remoting/errors';
import { Backoff, sleep, within } from '../../remoting/time';
import type { Health } from '../health';
import type { LitePullConfig } from './lite-pull-options';

const GATHER_MS = 10;

/** Calls the user's `onAssigned` and `onRevoked`, one at a time, with the queues that changed together. */
export class RebalanceCallbacks {
  readonly #config: LitePullConfig;
  readonly #health: Health;
  readonly #task = new SerialTask(() => this.#run());
  readonly #toAssign = new Map<string, MessageQueue>();
  /** Queues that the user has been told of, and not yet told to be gone. */
  readonly #told = new Set<string>();
  readonly #toRevoke: MessageQueue[] = [];
  readonly #lost: MessageQueue[] = [];

  constructor(config: LitePullConfig, health: Health) {
    this.#config = config;
    this.#health = health;
  }

  /** Resolves once `onAssigned` has succeeded for the queue, since without its seek the wrong messages would come. */
  async assigned(queue: MessageQueue, leaving: AbortSignal): Promise<void> {
    const key = queueKey(queue);
    const backoff = new Backoff(500, 5000);
    // Offsets arrive queue by queue; this gathers those of one rebalance into one call.
    if (this.#config.onAssigned) await sleep(GATHER_MS, leaving);
    while (!leaving.aborted) {
      this.#toAssign.set(key, queue);
      await this.#task.run();
      if (this.#told.has(key)) return;
      await backoff.wait(leaving);
    }
  }

  revoked(queue: MessageQueue, lost: boolean): Promise<void> {
    this.#toAssign.delete(queueKey(queue));
    (lost ? this.#lost : this.#toRevoke).push(queue);
    return this.#task.run();
  }

  async #run(): Promise<void> {
    const { onAssigned, onRevoked } = this.#config;
    for (const [list, lost] of [
      [this.#lost, true],
      [this.#toRevoke, false],
    ] as const) {
      const queues = list.splice(0).filter((queue) => this.#told.delete(queueKey(queue)));
      if (queues.length === 0 || !onRevoked) continue;
      await within(
        this.#config.drainTimeoutMs,
        this.#call('onRevoked', () => onRevoked(queues.sort(compareQueues), { lost })),
      );
    }
    const gained = [...this.#toAssign.values()].sort(compareQueues);
    this.#toAssign.clear();
    if (gained.length === 0 || !(await this.#call('onAssigned', () => onAssigned?.([...gained])))) return;
    for (const queue of gained) this.#told.add(queueKey(queue));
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
