import { MAX_POP_MESSAGES } from '../../protocol/pop-requests';
import { now } from '../../support/time';
import { setImmediate } from '../../support/timers';
import type { Account } from '../pull/allowance';
import type { Budget } from '../pull/budget';

/** A message that was finished within this time counts towards reading ahead. A slower one never does. */
const QUICK_MS = 100;
/** A member reads ahead what it has lately finished in this time and three round trips. */
const AHEAD_MS = 100;
const MAX_AHEAD = 8192;

/** What the user's side of a consumer wants from POP. */
export interface PopDemand {
  /** Whether messages stay invisible until they are settled. Otherwise the user says for how long, and none is read ahead. */
  readonly autoRenew: boolean;
  /** The most messages that one call takes. */
  readonly callSize: number;
  /** The invisible time for the next pop. */
  invisibleMs(): number;
  /** How many calls could begin now. */
  freeCalls(): number;
  /** Whether calls still begin during a shutdown. */
  finishesBuffer(): boolean;
}

/** A pop loop, as the window sees it. */
export interface WindowUser {
  /** Makes a request, for at most this many messages if it is a pop. */
  takeTurn(maxMessages: number): void;
}

/**
 * Decides how much a member pops, over all its topics and brokers: what can start now, and what quick listeners will
 * finish in a moment. Other members cannot get a message that waits here.
 *
 * It counts in places. A place is one message, or in orderly mode one queue, whose messages run one after the other.
 */
export class PopWindow {
  readonly account: Account = { bytes: 0, onTurn: () => undefined };
  /** Places that are filled and not started. */
  waiting = 0;
  /** Failed messages that are on their way back to the broker. */
  settling = 0;
  /** How many queues hold messages. */
  busyQueues = 0;
  readonly #demand: PopDemand;
  readonly #budget: Budget;
  readonly #orderly: boolean;
  readonly #maxSettling: number;
  /** Loops that wait for their turn, in order. */
  readonly #line = new Set<WindowUser>();
  #askedPlaces = 0;
  #askedMessages = 0;
  /** Quickly finished messages, each counting less as it ages. */
  #finished = 0;
  #finishedAt = 0;
  #newlyFinished = 0;
  #roundTripMs = Infinity;
  /** Follows large messages at once, and small ones slowly. */
  #messageBytes = 1;
  #scheduled = false;

  constructor(demand: PopDemand, budget: Budget, traits: { orderly: boolean; maxSpan: number }) {
    this.#demand = demand;
    this.#budget = budget;
    this.#orderly = traits.orderly;
    this.#maxSettling = traits.maxSpan;
  }

  /** How long the messages that are read ahead should take to finish. */
  get aheadMs(): number {
    return AHEAD_MS + (this.#roundTripMs < Infinity ? 3 * this.#roundTripMs : 0);
  }

  /** Gives the loop a turn when there is room. */
  join(user: WindowUser): void {
    this.#line.add(user);
    this.schedule();
  }

  leave(user: WindowUser): void {
    this.#line.delete(user);
  }

  /** Takes room for a pop. The result frees it, and may be called more than once. */
  reserve(messages: number): () => void {
    let share = 1;
    const add = (sign: number): void => {
      this.#askedPlaces += sign * (this.#orderly ? 1 : messages);
      this.#askedMessages += sign * messages;
    };
    add(share);
    return () => {
      add(-share);
      share = 0;
      this.schedule();
    };
  }

  noteReply(elapsedMs: number, bytesPerMessage: number): void {
    // The shortest, since a longer one shows only that requests queue up. It rises slowly in case the route has changed.
    this.#roundTripMs = Math.min(elapsedMs, this.#roundTripMs * 1.001);
    this.#messageBytes = Math.max(bytesPerMessage, this.#messageBytes * 0.9, 1);
  }

  noteFinished(heldMs: number): void {
    if (heldMs < QUICK_MS && this.#demand.autoRenew) this.#newlyFinished++;
  }

  /** Looks for room at the end of this turn of the event loop, so that one pop replaces many finished messages. */
  readonly schedule = (): void => {
    if (this.#scheduled || this.#line.size === 0) return;
    this.#scheduled = true;
    setImmediate(this.#serve);
  };

  readonly #serve = (): void => {
    this.#scheduled = false;
    const ahead = this.#ahead();
    // A loop that wants another turn joins again, and so is met again here.
    for (const user of this.#line) {
      const size = this.#nextSize(ahead);
      if (size === 0) return;
      this.#line.delete(user);
      user.takeTurn(size);
    }
  };

  #ahead(): number {
    const at = now();
    this.#finished = this.#finished * Math.exp((this.#finishedAt - at) / this.aheadMs) + this.#newlyFinished;
    this.#finishedAt = at;
    this.#newlyFinished = 0;
    return Math.min(MAX_AHEAD, Math.floor(this.#finished));
  }

  /** How many messages the next pop may ask for. */
  #nextSize(ahead: number): number {
    const { callSize } = this.#demand;
    const free = this.#demand.freeCalls();
    const room = (this.#orderly ? free : free * callSize + ahead) - this.waiting - this.#askedPlaces;
    // With quick listeners, a moment's wait gives a full pop in place of many small ones.
    const least = this.#orderly ? 1 : Math.max(1, Math.min(MAX_POP_MESSAGES, ahead >> 1));
    if (room < least || this.settling >= this.#maxSettling) return 0;
    const wanted = this.#orderly ? callSize + Math.floor(ahead / (this.busyQueues + this.#askedPlaces + 1)) : room;
    const fitting = Math.floor((this.#budget.limit - this.#budget.used) / this.#messageBytes) - this.#askedMessages;
    const holdsNothing = this.account.bytes === 0 && this.#askedMessages === 0;
    return Math.min(MAX_POP_MESSAGES, wanted, Math.max(fitting, Number(holdsNothing)));
  }
}
