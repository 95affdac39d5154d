import { cpus } from 'node:os';
import { monitorEventLoopDelay, performance } from 'node:perf_hooks';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Job, Measurement, Tally } from '../job';

/** Touches all three parts, yet is cheap enough not to hide the client's own cost. */
export function checksum(body: Uint8Array, tags = '', key = ''): number {
  const sampled = (body[0] ?? 0) + (body[body.length >> 1] ?? 0) + (body[body.length - 1] ?? 0);
  const keyEnd = key.charCodeAt(key.length - 1) * key.charCodeAt(key.length - 2);
  return body.length + sampled + tags.length + tags.charCodeAt(0) + key.length + keyEnd;
}

/** Microseconds of CPU that all threads of this process have used. */
export function cpuMicros(): number {
  const { user, system } = process.cpuUsage();
  return user + system;
}

/** Microseconds in which the machine's cores have not been idle, from an arbitrary start. */
function machineMicros(): number {
  return cpus().reduce((sum, { times }) => sum + (performance.now() - times.idle) * 1000, 0);
}

/** Counts one round and times its last three quarters. The twin of BenchMeter.java. */
export class Meter {
  /** Resolves when `total` messages have been added. */
  readonly done: Promise<void>;
  readonly #total: number;
  readonly #untimed: number;
  readonly #loopDelay = monitorEventLoopDelay({ resolution: 1 });
  #finish!: () => void;
  #count = 0;
  #checksum = 0;
  #elapsedMs = 0;
  #cpuUs = 0;
  #machineUs = 0;

  /** `watchLoop` wakes the process every millisecond, so turn it off where idleness is measured. */
  constructor(total: number, watchLoop = true) {
    this.#total = total;
    this.#untimed = Math.max(1, Math.floor(total / 4));
    this.done = new Promise((resolve) => (this.#finish = resolve));
    if (watchLoop) this.#loopDelay.enable();
  }

  get finished(): boolean {
    return this.#count >= this.#total;
  }

  add(messageChecksum: number): void {
    this.#checksum += messageChecksum;
    if (++this.#count === this.#untimed) {
      this.#loopDelay.reset();
      this.#machineUs = -machineMicros();
      this.#cpuUs = -cpuMicros();
      this.#elapsedMs = -performance.now();
    } else if (this.#count === this.#total) {
      this.#elapsedMs += performance.now();
      this.#cpuUs += cpuMicros();
      this.#machineUs += machineMicros();
      // A stall that lasts to the end is only recorded by the next tick.
      void sleep(2).then(() => {
        this.#loopDelay.disable();
        this.#finish();
      });
    }
  }

  /** Call it once the client has shut down, so that a message too many shows in the count. */
  tally(): Tally {
    return { count: this.#count, checksum: this.#checksum };
  }

  async result(): Promise<Measurement> {
    await this.done;
    const timed = this.#total - this.#untimed;
    const loopP99Ms = this.#loopDelay.count > 0 ? this.#loopDelay.percentile(99) / 1e6 : undefined;
    const [cpuUs, serverUs] = [this.#cpuUs / timed, Math.max(0, this.#machineUs - this.#cpuUs) / timed];
    return { ...this.tally(), rate: (timed * 1000) / this.#elapsedMs, cpuUs, serverUs, loopP99Ms };
  }
}

/** A worker's main loop. A round calls `started` if its stage has something to do while the client runs. */
export function serve(round: (job: Job, started: () => void) => Promise<Measurement>): void {
  const print = (value: object): void => console.log(JSON.stringify(value));
  void (async () => {
    for await (const line of createInterface({ input: process.stdin })) {
      print(await round(JSON.parse(line) as Job, () => print({ started: true })));
    }
  })();
}
