import { type Account, Allowance } from './allowance';

/** The part of the total that pulls may use. The rest is kept for inflated bodies, so that they are never crowded out. */
const PULL_FRACTION = 0.75;

/** The bytes that one consumer may hold: replies awaited and buffered, and inflated bodies. */
export class Budget extends Allowance {
  readonly #total: number;
  #inflated = 0;
  #inflaters = new Set<() => void>();

  constructor(total: number) {
    super(total * PULL_FRACTION);
    this.#total = total;
  }

  /** What one queue may hold. It leaves a share free for a queue that holds nothing yet. */
  get share(): number {
    return this.limit / (this.holders + 1);
  }

  override charge(account: Account, bytes: number): void {
    super.charge(account, bytes);
    if (bytes >= 0 || this.#inflaters.size === 0) return;
    const waiting = this.#inflaters;
    this.#inflaters = new Set();
    for (const retry of waiting) retry();
  }

  /** Whether another body may be inflated now. If not, `retry` is called when bytes have been freed. */
  mayInflate(retry: () => void): boolean {
    if (this.#inflated === 0 || this.used < this.#total) return true;
    this.#inflaters.add(retry);
    return false;
  }

  /** As `charge`, for inflated bodies. */
  chargeInflated(account: Account, bytes: number): void {
    this.#inflated += bytes;
    this.charge(account, bytes);
  }
}
