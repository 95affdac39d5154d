import { ConsumerProcess } from './consumer-process';
import type { Stage } from './stage';
import type { Place } from './world';

/** The consumer processes of a run, and who runs in which place. */
export class Fleet {
  readonly #stage: Stage;
  readonly #processes: ConsumerProcess[] = [];

  constructor(stage: Stage) {
    this.#stage = stage;
  }

  /** The processes that have not ended, those that are shutting down too. */
  alive(place?: Place): ConsumerProcess[] {
    return this.#processes.filter((process) => !process.host.ended && process.place === (place ?? process.place));
  }

  /** The process of a place that has not been asked to stop. */
  current(place: Place): ConsumerProcess | undefined {
    return this.alive(place).find(({ stopping }) => !stopping);
  }

  /** Starts a process in a place, unless one runs there. */
  async fill(place: Place): Promise<void> {
    // Two processes must not use one offset store at once.
    while (hasStore(place) && this.alive(place).length > 0 && !this.current(place)) await this.alive(place)[0]?.ended;
    if (!this.current(place) && this.#stage.history.closedAt === Infinity) this.#spawn(place);
  }

  /** Replaces a place's process. The successor starts `gapMs` after the other has exited, or before it stops if negative. */
  async deploy(place: Place, gapMs: number): Promise<void> {
    const { scheduler } = this.#stage;
    const old = this.current(place);
    if (!old) return;
    if (gapMs < 0 && !hasStore(place)) {
      this.#spawn(place);
      await scheduler.sleep(-gapMs);
      old.stop();
      return;
    }
    old.stop();
    // A successor does not wait for ever behind a listener that hangs.
    await Promise.race([old.ended, scheduler.sleep(3000)]);
    await scheduler.sleep(Math.abs(gapMs));
    void this.fill(place);
  }

  #spawn(place: Place): void {
    const number = this.#processes.filter((process) => process.place === place).length + 1;
    this.#processes.push(new ConsumerProcess(this.#stage, place, number));
  }
}

const hasStore = ({ groups }: Place): boolean => groups.some(({ broadcast }) => broadcast);
