import { soon } from '../../support/timers';

/** One queue's part of an allowance. */
export interface Account {
  bytes: number;
  /** Called when it is this account's turn after a refused `reserve`. */
  onTurn: () => void;
}

/** A number of bytes that queues share. Those that find no room get their turn in the order in which they asked. */
export class Allowance {
  /** Nothing is reserved beyond this. After raising it, call `serveLine`. */
  limit: number;
  #used = 0;
  /** Accounts that hold bytes. */
  #active = 0;
  /** Accounts waiting to reserve, in order, with what they need. */
  readonly #line = new Map<Account, number>();
  #serving: Account | undefined;
  #scheduled = false;

  constructor(limit: number) {
    this.limit = limit;
  }

  get used(): number {
    return this.#used;
  }

  /** How many queues hold bytes. */
  get holders(): number {
    return this.#active;
  }

  /** Whether some queue is waiting for room. */
  get starved(): boolean {
    return this.#line.size > 0;
  }

  /** Anything fits while nothing is used, or one reply larger than the limit would stop its queue for good. */
  fits(bytes: number): boolean {
    return this.#used === 0 || this.#used + bytes <= this.limit;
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

  isInLine(account: Account): boolean {
    return this.#line.has(account);
  }

  leaveLine(account: Account): void {
    if (this.#line.delete(account)) this.serveLine();
  }
}
