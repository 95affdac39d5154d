import type { PullResult } from '../../client/queue-api';
import { MASTER_ID } from '../../protocol/codes';
import { messageOf, RocketMQError, TimeoutError } from '../../support/errors';
import { Backoff, now } from '../../support/time';
import type { Account } from './allowance';
import type { Budget } from './budget';
import type { ProcessQueue } from './process-queue';
import { isBusy } from './pull-refusals';
import type { PullWindow } from './pull-window';
import type { Stride } from './stride';

/** The most that a broker at default settings sends in one reply, unless a single message is larger. */
const USUAL_REPLY_BYTES = 256 * 1024;
/** The least that a pull reserves. A reply that outgrows its reservation is asked for again if there is no room. */
const SMALL_REPLY_BYTES = 32 * 1024;
/** Short, because a 5.x broker tells a held pull of an operator's reset only when the hold ends. */
const HOLD_MS = 5000;
/** Limits the replies that wait behind a slow one. */
const RANGES_PER_PULL = 10;

export interface PullOrder {
  readonly offset: number;
  readonly maxMessages: number;
  readonly holdMs: number;
  readonly brokerId: number;
  readonly timeoutMs: number | undefined;
}

export interface PullLoopOptions {
  readonly queue: ProcessQueue;
  readonly budget: Budget;
  readonly window: PullWindow;
  readonly stride: Stride;
  /** No new pull is aimed while this many messages wait. */
  readonly threshold: () => number;
  readonly pull: (order: PullOrder) => Promise<PullResult>;
  /** An operator has reset the queue to `offset`. This is passed on even after the queue has stopped. */
  readonly onJump: (offset: number) => void;
  /** The master's queue ends before the cursor. The loop goes on asking there until it is stopped. */
  readonly onPastEnd: () => void;
  /** The broker no longer has the messages from `from` up to `to`. */
  readonly onExpired: (from: number, to: number) => void;
  /** A pull has timed out. */
  readonly onUnanswered: () => void;
  readonly onFailure: (error: unknown) => void;
  readonly onRecovery: () => void;
}

/** A range of offsets that one pull is to fetch. */
interface PullRange {
  from: number;
  to: number;
  state: 'wanted' | 'sent' | 'answered' | 'dropped';
  /** What it holds of the budget: a reservation, and then its reply. */
  bytes: number;
  reply: PullResult | undefined;
  /** It has been late once, so it gets the full timeout. */
  wasLate: boolean;
}

/**
 * Fills one `ProcessQueue`, until that stops.
 *
 * A broker answers a pull with at most 32 messages, so a backlog is fetched by several pulls at once, aimed at
 * consecutive ranges below the queue's known end. Replies are accepted in offset order; one that comes short leaves
 * a gap, which becomes a range of its own. At the end of the queue there is a single long poll.
 */
export class PullLoop {
  /** The end of the queue, as last heard. */
  maxOffset: number | undefined;
  /** By `now()`. */
  answeredAt = 0;
  readonly #options: PullLoopOptions;
  readonly #queue: ProcessQueue;
  readonly #backoff = new Backoff(50, 1000);
  /** The bytes that its pulls in flight have reserved on the link. */
  readonly #onLink: Account = { bytes: 0, onTurn: () => this.pump() };
  /** In offset order. The first one covers the cursor. */
  readonly #plan: PullRange[] = [];
  #wanted = 0;
  #inFlight = 0;
  /** False at first and after a failure, when a single pull that is not a long poll asks where the queue ends. */
  #knowsEnd = false;
  /** If the next reply is empty too, and comes quickly, the loop backs off. */
  #lastReplyWasEmpty = false;
  #backingOff = false;
  #failing = false;
  #fromMaster = true;
  #brokerId: number = MASTER_ID;
  /** What the next pull reserves, once a reply has shown what to expect. */
  #replyBytes: number | undefined;
  /** After a broken reply, messages below this offset are pulled one by one. */
  #oneByOneUntil = 0;

  constructor(options: PullLoopOptions) {
    this.#options = options;
    this.#queue = options.queue;
    this.#queue.account.onTurn = () => this.pump();
    this.#queue.stopping.addEventListener('abort', () => this.#dropPlan());
  }

  /** Gives back what the queue holds beyond `share`, or all if it is paused. It is pulled again when there is room. */
  shed(share: number): void {
    const keepBytes = this.#queue.gate.paused ? 0 : share;
    if (this.#queue.account.bytes <= keepBytes) return;
    if (this.#queue.shed(keepBytes) || this.#plan.length > 1) this.#dropPlan();
    this.pump();
  }

  /** Pulls from the new master at once. The old one may hold a long poll to its end, as no message arrives there. */
  masterChanged(): void {
    this.#startOver();
    this.pump();
  }

  /** Sends whatever pulls there is room for. */
  pump(): void {
    const queue = this.#queue;
    if (queue.stopped || queue.gate.paused || this.#backingOff) return;
    if (this.#wanted > 0 && !this.#sendWanted()) return;
    const { stride, threshold, window } = this.#options;
    const plan = this.#plan;
    while (queue.waiting < threshold()) {
      const from = Math.max(queue.cursor, plan[plan.length - 1]?.to ?? 0);
      if (plan.length > 0) {
        const alone = !this.#knowsEnd || !this.#fromMaster || queue.cursor < this.#oneByOneUntil;
        if (alone || from >= (this.maxOffset ?? 0)) return;
        if (this.#inFlight >= window.depth || plan.length >= window.depth * RANGES_PER_PULL) return;
      }
      const range = newRange(from, from + (from < this.#oneByOneUntil ? 1 : stride.length));
      if (!this.#send(range, plan.length === 0)) return;
      plan.push(range);
    }
  }

  #sendWanted(): boolean {
    const [head] = this.#plan;
    for (const range of this.#plan) {
      if (range.state !== 'wanted') continue;
      if (!this.#send(range, range === head)) {
        if (this.#options.window.pace.isInLine(this.#onLink)) return false;
        // Replies that wait behind the first range use the room that it needs.
        if (range === head && this.#inFlight === 0 && this.#queue.waiting === 0 && this.#plan.length > 1) {
          this.#dropPlan();
          this.pump();
        }
        return false;
      }
      if (--this.#wanted === 0) break;
    }
    return true;
  }

  #send(range: PullRange, isHead: boolean): boolean {
    const { budget, stride, window, pull } = this.#options;
    const { account, cursor, waiting } = this.#queue;
    range.from = Math.max(range.from, cursor);
    const hold = isHead && this.#knowsEnd && range.from >= (this.maxOffset ?? 0) && this.#plan.length <= 1;
    // A long poll reserves nothing, as most wait a long time and bring few bytes.
    const bytes = hold ? 0 : (this.#replyBytes ?? Math.max(USUAL_REPLY_BYTES, window.pace.lastReplyBytes));
    // Unfinished messages count against the share, or a queue whose messages all fail would take the whole budget.
    const needsThisPull = isHead && waiting === 0 && account.bytes <= budget.share;
    if (!needsThisPull && account.bytes + bytes > budget.share) return false;
    if (!hold && !this.#reserve(bytes, needsThisPull)) return false;

    range.state = 'sent';
    range.bytes = bytes;
    if (!hold && this.#inFlight++ === 0) window.users++;
    const aimed = Math.max(1, range.to - range.from);
    const usesShortTimeout = !hold && !range.wasLate && this.#inFlight > 1;
    const sentAt = now();
    const { pace } = window;
    const { received } = pace;
    pull({
      offset: range.from,
      maxMessages: range.from < this.#oneByOneUntil ? 1 : stride.ask(aimed),
      holdMs: hold ? HOLD_MS : 0,
      brokerId: this.#brokerId,
      timeoutMs: usesShortTimeout ? window.timeoutMs : undefined,
    }).then(
      (reply) => {
        pace.arrived(reply.records.length);
        if (!hold) pace.measure(bytes, now() - sentAt, received);
        pace.free(this.#onLink, bytes);
        this.#onReply(range, reply, sentAt);
      },
      (error: unknown) => {
        pace.free(this.#onLink, bytes);
        this.#onError(range, error, sentAt, usesShortTimeout);
      },
    );
    return true;
  }

  /** Takes room for a reply on the link and in the budget, or in neither. */
  #reserve(bytes: number, needsThisPull: boolean): boolean {
    const { budget, window } = this.#options;
    // With a pull in flight it need not stand in line, as that reply makes it try again.
    if (!window.pace.reserve(this.#onLink, bytes, this.#inFlight === 0)) return false;
    if (budget.reserve(this.#queue.account, bytes, needsThisPull)) return true;
    window.pace.free(this.#onLink, bytes);
    return false;
  }

  #onReply(range: PullRange, reply: PullResult, sentAt: number): void {
    const { budget, window, stride, onJump } = this.#options;
    // The broker says this to one pull only, so it counts even from a pull that is no longer wanted.
    if (reply.status === 'RESET') {
      onJump(reply.nextOffset);
      return;
    }
    if (range.state === 'dropped') return;
    const { bytes: reserved, from } = range;
    const { length } = reply.records;
    const elapsedMs = (this.answeredAt = now()) - sentAt;
    if (reserved > 0) window.answered(elapsedMs, length);
    if (length > 0) this.#queue.tally.addPull(elapsedMs);
    this.#discard(range);
    this.maxOffset = this.#knowsEnd ? Math.max(this.maxOffset ?? 0, reply.maxOffset) : reply.maxOffset;
    this.#knowsEnd = true;
    this.#fromMaster = reply.fromMaster;
    if (length > 0) this.#replyBytes = Math.max(SMALL_REPLY_BYTES, length, Math.min(USUAL_REPLY_BYTES, 2 * length));

    if (length > reserved && !budget.fits(length)) {
      this.#want(range);
      this.pump();
      return;
    }
    range.state = 'answered';
    range.reply = reply;
    budget.charge(this.#queue.account, (range.bytes = length));
    if (reply.status === 'READ' && reply.nextOffset > from) {
      if (reply.nextOffset < reply.maxOffset && from >= this.#oneByOneUntil) {
        stride.learn(range.to - from, reply.nextOffset - from);
      }
      range.to = reply.nextOffset;
      this.#planGapAfter(range);
    }
    this.#acceptAnswered(reserved === 0 && elapsedMs > HOLD_MS / 10);
    this.pump();
  }

  #planGapAfter(range: PullRange): void {
    const index = this.#plan.indexOf(range) + 1;
    const next = this.#plan[index];
    if (!next || next.from <= range.to) return;
    this.#plan.splice(index, 0, newRange(range.to, next.from));
    this.#wanted++;
  }

  /** Moves replies that have reached the cursor into the queue. */
  #acceptAnswered(wasHeld: boolean): void {
    const queue = this.#queue;
    for (let head; (head = this.#plan[0]) && (head.state === 'answered' || head.to <= queue.cursor);) {
      const { reply, from, to } = head;
      this.#discard(head);
      this.#plan.shift();
      if (reply && reply.status === 'READ' && reply.nextOffset > from) {
        if (to > queue.cursor && !this.#accept(reply)) return;
        if (this.#plan[0] && this.#plan[0].from > queue.cursor) {
          this.#dropPlan();
          return;
        }
      } else if (reply) {
        // Whatever was planned beyond a reply that made no progress was based on a wrong guess.
        this.#dropPlan();
        if (from === queue.cursor) this.#onEmptyReply(reply, wasHeld);
        return;
      }
    }
  }

  #accept(reply: PullResult): boolean {
    const { cursor } = this.#queue;
    try {
      this.#queue.accept(reply.records, reply.nextOffset);
    } catch (cause) {
      const message = `The message at offset ${cursor} of ${this.#queue.key} cannot be read, so the queue waits there. ${messageOf(cause)} Reset the group's offset past it to go on.`;
      if (cursor < this.#oneByOneUntil) this.#fail(new RocketMQError('MESSAGE_UNREADABLE', message, { cause }));
      else this.#dropPlan();
      this.#oneByOneUntil = Math.max(this.#oneByOneUntil, reply.nextOffset);
      return false;
    }
    this.#brokerId = reply.suggestedBrokerId;
    this.#lastReplyWasEmpty = false;
    this.#backoff.reset();
    this.#recover();
    return true;
  }

  /** Handles a reply at the cursor that brought nothing. Only such a reply may move the offset. */
  #onEmptyReply(reply: PullResult, wasHeld: boolean): void {
    const { cursor } = this.#queue;
    const again = this.#lastReplyWasEmpty;
    this.maxOffset = reply.maxOffset;
    this.#brokerId = reply.suggestedBrokerId;
    this.#lastReplyWasEmpty = true;
    this.#recover();
    if (reply.status === 'MOVED' && reply.nextOffset > cursor) {
      this.#options.onExpired(cursor, reply.nextOffset);
      this.#queue.accept(reply.records.subarray(0, 0), reply.nextOffset);
    } else if (reply.status === 'MOVED' && reply.nextOffset < cursor && reply.fromMaster) {
      this.#options.onPastEnd();
      if (again) void this.#backOff();
    } else if (wasHeld) this.#backoff.reset();
    else if (again) void this.#backOff();
  }

  #onError(range: PullRange, error: unknown, sentAt: number, usesShortTimeout: boolean): void {
    const late = error instanceof TimeoutError;
    if (late) this.#options.onUnanswered();
    if (range.state === 'dropped') return;
    if (late || isBusy(error)) this.#options.window.overloaded(sentAt, now());
    if (!(late && usesShortTimeout)) {
      this.#fail(error);
      return;
    }
    this.#discard(range);
    range.wasLate = true;
    this.#want(range);
    this.pump();
  }

  #startOver(): void {
    this.#dropPlan();
    this.#knowsEnd = this.#lastReplyWasEmpty = false;
    this.#brokerId = MASTER_ID;
  }

  #fail(error: unknown): void {
    this.#startOver();
    this.#failing = true;
    this.#options.onFailure(error);
    void this.#backOff();
  }

  #recover(): void {
    if (this.#failing) this.#options.onRecovery();
    this.#failing = false;
  }

  async #backOff(): Promise<void> {
    this.#backingOff = true;
    await this.#backoff.wait(this.#queue.stopping);
    this.#backingOff = false;
    this.pump();
  }

  #want(range: PullRange): void {
    range.state = 'wanted';
    this.#wanted++;
  }

  /** Takes a range out of every count, and frees its bytes. */
  #discard(range: PullRange): void {
    const { budget, window } = this.#options;
    if (range.state === 'wanted') this.#wanted--;
    if (range.state === 'sent' && range.bytes > 0 && --this.#inFlight === 0) window.users--;
    budget.charge(this.#queue.account, -range.bytes);
    budget.serveLine();
    range.state = 'dropped';
    range.bytes = 0;
    range.reply = undefined;
  }

  #dropPlan(): void {
    for (const range of this.#plan.splice(0)) this.#discard(range);
    this.#options.budget.leaveLine(this.#queue.account);
    this.#options.window.pace.leaveLine(this.#onLink);
  }
}

function newRange(from: number, to: number): PullRange {
  return { from, to, state: 'wanted', bytes: 0, reply: undefined, wasLate: false };
}
