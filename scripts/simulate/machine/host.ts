import type { Platform } from '../../../packages/support/platform';
import type { Dice } from '../dice';
import type { Network } from './network';
import { EPOCH, type Scheduler } from './scheduler';

/** What a host is made of. All the hosts of a run share it. */
export interface Machinery {
  readonly scheduler: Scheduler;
  readonly network: Network;
  readonly dice: Dice;
}

export interface HostOptions {
  /** Such as `p1.2`, for the second process in the place `p1`. */
  readonly name: string;
  /** The processes that follow one another in one place share its address, and its faulty links. */
  readonly address: string;
  /** The one-way delay to any server. */
  readonly latencyMs: number;
  /** How far its wall clock is ahead. */
  readonly skewMs: number;
}

type Task = () => void;

/** What the library gets for a timer. */
interface Timer {
  cancel: Task;
  readonly ms: number;
  readonly unref: () => Timer;
  readonly ref: () => Timer;
  readonly refresh: () => Timer;
}

/** One simulated process. All of its code runs from its own timers and sockets, so holding those back stops it. */
export class Host {
  readonly name: string;
  readonly address: string;
  readonly latencyMs: number;
  readonly dice: Dice;
  readonly platform: Platform;
  /** The library's timers that are set. */
  readonly timers = new Set<Timer>();
  endedAt = Infinity;
  readonly #machinery: Machinery;
  #freezes = 0;
  #held: Task[] = [];
  #heldInput: Task[] = [];

  constructor(machinery: Machinery, { name, address, latencyMs, skewMs }: HostOptions) {
    const { scheduler, network } = (this.#machinery = machinery);
    const dice = (this.dice = machinery.dice.fork(name));
    // A real process's clock reads little more than 0 at its start.
    const origin = scheduler.now - 50;
    const clear = (timer: Timer | undefined): void => {
      if (timer && this.timers.delete(timer)) timer.cancel();
    };
    const timers = {
      setTimeout: (task: (...args: unknown[]) => void, ms: number, ...args: unknown[]) =>
        this.#setTimer(() => task(...args), ms, false),
      setInterval: (task: Task, ms: number) => this.#setTimer(task, ms, true),
      setImmediate: (task: (...args: unknown[]) => void, ...args: unknown[]) =>
        scheduler.soon(() => this.run(() => task(...args))),
      clearTimeout: clear,
      clearInterval: clear,
    };
    this.name = name;
    this.address = address;
    this.latencyMs = latencyMs;
    this.platform = {
      ...(timers as unknown as Pick<Platform, keyof typeof timers>),
      nextTick: (task) => process.nextTick(task),
      now: () => scheduler.now - origin,
      wallClock: () => EPOCH + scheduler.now + skewMs,
      fakeDateLeadMs: () => 0,
      random: () => dice.fraction(),
      randomHex: (bytes) => Buffer.from(Array.from({ length: bytes }, () => dice.between(0, 255))).toString('hex'),
      pid: Number(name.split('.')[1] ?? 1),
      hostAddress: () => address,
      connect: (options, onReady) => network.connect(this, options, onReady),
      createServer: (onSocket) => network.createServer(this, onSocket),
    };
  }

  get ended(): boolean {
    return this.endedAt !== Infinity;
  }

  /** Runs `task` in this process: now, when it thaws, or never if it has ended. */
  run(task: Task, isInput = false): void {
    if (this.ended) return;
    if (this.#freezes === 0) task();
    else (isInput ? this.#heldInput : this.#held).push(task);
  }

  /** A wait of the program's own, which is not one of the library's timers. */
  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.#machinery.scheduler.after(ms, () => this.run(resolve)));
  }

  /** Stops the process, as SIGSTOP does. Gives the function that lets it go on. */
  freeze(): Task {
    this.#freezes++;
    return () => {
      if (--this.#freezes > 0) return;
      // The event loop may have been stopped before its timers or before its sockets.
      const [first, second] = this.dice.chance(0.5) ? [this.#held, this.#heldInput] : [this.#heldInput, this.#held];
      const input = new Set(this.#heldInput);
      [this.#held, this.#heldInput] = [[], []];
      for (const task of [...first, ...second]) this.#machinery.scheduler.soon(() => this.run(task, input.has(task)));
    };
  }

  /** Ends the process. The operating system closes its sockets. */
  end(): void {
    if (this.ended) return;
    this.endedAt = this.#machinery.scheduler.now;
    for (const timer of this.timers) timer.cancel();
    for (const link of this.#machinery.network.linksOf(this)) link.client.destroy();
  }

  #setTimer(task: Task, ms: number, repeats: boolean): Timer {
    const self = (): Timer => timer;
    const arm = (): Timer => {
      let cancelled = false;
      const fire = (): void => {
        if (cancelled) return;
        if (repeats) arm();
        else this.timers.delete(timer);
        task();
      };
      timer.cancel();
      // As in Node, a delay that is too short or too long is 1 ms.
      const cancel = this.#machinery.scheduler.after(ms >= 1 && ms < 2 ** 31 ? ms : 1, () => this.run(fire));
      timer.cancel = () => {
        cancelled = true;
        cancel();
      };
      this.timers.add(timer);
      return timer;
    };
    const timer: Timer = { cancel: () => undefined, ms, unref: self, ref: self, refresh: arm };
    return arm();
  }
}
