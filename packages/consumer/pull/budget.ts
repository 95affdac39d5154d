import { soon } from '../../remoting/timers';

/** The part of the limit that pulls may use. The rest is kept for inflated bodies, so that they are never crowded out. */
const PULL_FRACTION = 0.75;

/** One queue's part of the budget. */
export interface Account {
  bytes: number;
  /** Called when it is this account's turn after a refused `reserve`. */
  onTurn: () => void;
}

/** The bytes that one consumer may hold: replies awaited and buffered, and inflated bodies. */
export class Budget {
  readonly #limit: number;
  readonly #pullLimit: number;
  #used = 0;
  #inflated = 0;
  /** Accounts that hold bytes. */
  #active = 0;
  /** Accounts waiting to reserve, in order, with what they need. */
  readonly #line = new Map<Account, number>();
  #inflaters = new Set<() => void>();
  #serving: Account | undefined;
  #scheduled = false;

  constructor(limit: number) {
    this.#limit = limit;
    this.#pullLimit = limit * PULL_FRACTION;
  }

  get used(): number {
    return this.#used;
  }

  /** How many queues hold bytes. */
  get holders(): number {
    return this.#active;
  }

  /** What one queue may hold. It leaves a share free for a queue that holds nothing yet. */
  get share(): number {
    return this.#pullLimit / (this.#active + 1);
  }

  /** Whether some queue is waiting for room. */
  get starved(): boolean {
    return this.#line.size > 0;
  }

  /** Anything fits an empty budget, or one reply larger than the limit would stop its queue for good. */
  fits(bytes: number): boolean {
    return this.#used === 0 || this.#used + bytes <= this.#pullLimit;
  }

  /** Charges `bytes` if they fit and nobody is ahead. Otherwise, with `wait`, the account joins the line. */
  reserve(account: Account, bytes: number, wait: boolean): boolean {
    if (this.fits(bytes) && (this.#line.size === 0 || this.#serving === account)) {
      this.#serving = undefined;
      this.charge(account, bytes);
      return true;
    }
    if (wait) {
      this.#line.set(account, bytes);
      this.serveLine();
    }
    return false;
  }

  /** Adds or, if negative, frees bytes without asking. After freeing, call `serveLine`. */
  charge(account: Account, bytes: number): void {
    this.#active += Number(account.bytes + bytes > 0) - Number(account.bytes > 0);
    account.bytes += bytes;
    this.#used += bytes;
    if (bytes >= 0 || this.#inflaters.size === 0) return;
    const waiting = this.#inflaters;
    this.#inflaters = new Set();
    for (const retry of waiting) retry();
  }

  /** Gives waiting accounts their turn while there is room. */
  serveLine(): void {
    if (this.#line.size === 0 || this.#scheduled) return;
    this.#scheduled = true;
    // Later, so that no pull loop is entered while it is in the middle of freeing or reserving.
    soon(() => {
      // An account that joins the line again meanwhile waits for the next round.
      let turns = this.#line.size;
      for (const [account, bytes] of this.#line) {
        if (turns-- === 0 || !this.fits(bytes)) break;
        this.#line.delete(account);
        this.#serving = account;
        account.onTurn();
      }
      this.#serving = undefined;
      this.#scheduled = false;
    });
  }

  leaveLine(account: Account): void {
    if (this.#line.delete(account)) this.serveLine();
  }

  /** Whether another body may be inflated now. If not, `retry` is called when bytes have been freed. */
  mayInflate(retry: () => void): boolean {
    if (this.#inflated === 0 || this.#used < this.#limit) return true;
    this.#inflaters.add(retry);
    return false;
  }

  /** As `charge`, for inflated bodies. */
  chargeInflated(account: Account, bytes: number): void {
    this.#inflated += bytes;
    this.charge(account, bytes);
  }
}
