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
/** Bounds the replies that wait behind a slow one. */
const STRETCHES_PER_PULL = 10;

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
  /** A reply was given up on. */
  readonly onUnanswered: () => void;
  readonly onFailure: (error: unknown) => void;
  readonly onRecovery: () => void;
}

/** A range of offsets that one pull is to fetch. */
interface Stretch {
  from: number;
  to: number;
  state: 'wanted' | 'flying' | 'landed' | 'dropped';
  /** What it holds of the budget: a reservation, and then its reply. */
  bytes: number;
  reply: PullResult | undefined;
  /** It has been late once, so it gets the full timeout. */
  patient: boolean;
}

/**
 * Fills one `ProcessQueue`, until that stops.
 *
 * A broker answers a pull with at most 32 messages, so a backlog is fetched by several pulls at once, aimed at
 * consecutive stretches below the queue's known end. Replies are accepted in offset order; one that comes short leaves
 * a gap, which becomes a stretch of its own. At the end of the queue there is a single long poll.
 */
export class PullLoop {
  /** The end of the queue, as last heard. */
  maxOffset: number | undefined;
  /** By `now()`. */
  answeredAt = 0;
  readonly #options: PullLoopOptions;
  readonly #queue: ProcessQueue;
  readonly #backoff = new Backoff(50, 1000);
  /** What its pulls in flight hold of the link. */
  readonly #onLink: Account = { bytes: 0, onTurn: () => this.pump() };
  /** In offset order. The first one covers the cursor. */
  readonly #plan: Stretch[] = [];
  #wanted = 0;
  #flying = 0;
  /** False at first and after a failure, when a single pull with no hold finds out how things stand. */
  #informed = false;
  /** The last reply brought nothing. If the next one does too, and quickly, the loop rests instead of spinning. */
  #emptyHanded = false;
  #resting = false;
  #failing = false;
  #fromMaster = true;
  #brokerId: number = MASTER_ID;
  /** What the next pull reserves, once a reply has shown what to expect. */
  #replyBytes: number | undefined;
  /** After a broken reply, messages below this offset are pulled one by one. */
  #carefulUntil = 0;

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
    if (queue.stopped || queue.gate.paused || this.#resting) return;
    if (this.#wanted > 0 && !this.#launchWanted()) return;
    const { stride, threshold, window } = this.#options;
    const plan = this.#plan;
    while (queue.waiting < threshold()) {
      const from = Math.max(queue.cursor, plan[plan.length - 1]?.to ?? 0);
      if (plan.length > 0) {
        const alone = !this.#informed || !this.#fromMaster || queue.cursor < this.#carefulUntil;
        if (alone || from >= (this.maxOffset ?? 0)) return;
        if (this.#flying >= window.depth || plan.length >= window.depth * STRETCHES_PER_PULL) return;
      }
      const stretch = newStretch(from, from + (from < this.#carefulUntil ? 1 : stride.length));
      if (!this.#launch(stretch, plan.length === 0)) return;
      plan.push(stretch);
    }
  }

  #launchWanted(): boolean {
    const [head] = this.#plan;
    for (const stretch of this.#plan) {
      if (stretch.state !== 'wanted') continue;
      if (!this.#launch(stretch, stretch === head)) {
        if (this.#options.window.pace.isInLine(this.#onLink)) return false;
        // Replies parked behind the head hold the very room that it needs.
        if (stretch === head && this.#flying === 0 && this.#queue.waiting === 0 && this.#plan.length > 1) {
          this.#dropPlan();
          this.pump();
        }
        return false;
      }
      if (--this.#wanted === 0) break;
    }
    return true;
  }

  #launch(stretch: Stretch, isHead: boolean): boolean {
    const { budget, stride, window, pull } = this.#options;
    const { account, cursor, waiting } = this.#queue;
    stretch.from = Math.max(stretch.from, cursor);
    const hold = isHead && this.#informed && stretch.from >= (this.maxOffset ?? 0) && this.#plan.length <= 1;
    // A long poll reserves nothing, as most wait for long and bring little.
    const bytes = hold ? 0 : (this.#replyBytes ?? Math.max(USUAL_REPLY_BYTES, window.pace.lastReplyBytes));
    // Unfinished messages count against the share, or a queue whose messages all fail would take the whole budget.
    const starving = isHead && waiting === 0 && account.bytes <= budget.share;
    if (!starving && account.bytes + bytes > budget.share) return false;
    if (!hold && !this.#reserve(bytes, starving)) return false;

    stretch.state = 'flying';
    stretch.bytes = bytes;
    if (!hold && this.#flying++ === 0) window.users++;
    const aimed = Math.max(1, stretch.to - stretch.from);
    const hasty = !hold && !stretch.patient && this.#flying > 1;
    const sentAt = now();
    const { pace } = window;
    const { received } = pace;
    pull({
      offset: stretch.from,
      maxMessages: stretch.from < this.#carefulUntil ? 1 : stride.ask(aimed),
      holdMs: hold ? HOLD_MS : 0,
      brokerId: this.#brokerId,
      timeoutMs: hasty ? window.timeoutMs : undefined,
    }).then(
      (reply) => {
        pace.arrived(reply.records.length);
        if (!hold) pace.measure(bytes, now() - sentAt, received);
        pace.free(this.#onLink, bytes);
        this.#land(stretch, reply, sentAt);
      },
      (error: unknown) => {
        pace.free(this.#onLink, bytes);
        this.#lose(stretch, error, sentAt, hasty);
      },
    );
    return true;
  }

  /** Takes room for a reply on the link and in the budget, or in neither. */
  #reserve(bytes: number, starving: boolean): boolean {
    const { budget, window } = this.#options;
    // With a pull in flight it need not stand in line, as that reply makes it try again.
    if (!window.pace.reserve(this.#onLink, bytes, this.#flying === 0)) return false;
    if (budget.reserve(this.#queue.account, bytes, starving)) return true;
    window.pace.free(this.#onLink, bytes);
    return false;
  }

  #land(stretch: Stretch, reply: PullResult, sentAt: number): void {
    const { budget, window, stride, onJump } = this.#options;
    // The broker says this to one pull only, so it counts even from a pull that is no longer wanted.
    if (reply.status === 'RESET') {
      onJump(reply.nextOffset);
      return;
    }
    if (stretch.state === 'dropped') return;
    const { bytes: reserved, from } = stretch;
    const { length } = reply.records;
    const elapsedMs = (this.answeredAt = now()) - sentAt;
    if (reserved > 0) window.answered(elapsedMs, length);
    if (length > 0) this.#queue.tally.addPull(elapsedMs);
    this.#retire(stretch);
    this.maxOffset = this.#informed ? Math.max(this.maxOffset ?? 0, reply.maxOffset) : reply.maxOffset;
    this.#informed = true;
    this.#fromMaster = reply.fromMaster;
    if (length > 0) this.#replyBytes = Math.max(SMALL_REPLY_BYTES, length, Math.min(USUAL_REPLY_BYTES, 2 * length));

    if (length > reserved && !budget.fits(length)) {
      this.#want(stretch);
      this.pump();
      return;
    }
    stretch.state = 'landed';
    stretch.reply = reply;
    budget.charge(this.#queue.account, (stretch.bytes = length));
    if (reply.status === 'READ' && reply.nextOffset > from) {
      if (reply.nextOffset < reply.maxOffset && from >= this.#carefulUntil) {
        stride.learn(stretch.to - from, reply.nextOffset - from);
      }
      stretch.to = reply.nextOffset;
      this.#planGapAfter(stretch);
    }
    this.#acceptLanded(reserved === 0 && elapsedMs > HOLD_MS / 10);
    this.pump();
  }

  #planGapAfter(stretch: Stretch): void {
    const index = this.#plan.indexOf(stretch) + 1;
    const next = this.#plan[index];
    if (!next || next.from <= stretch.to) return;
    this.#plan.splice(index, 0, newStretch(stretch.to, next.from));
    this.#wanted++;
  }

  /** Moves replies that have reached the cursor into the queue. */
  #acceptLanded(wasHeld: boolean): void {
    const queue = this.#queue;
    for (let head; (head = this.#plan[0]) && (head.state === 'landed' || head.to <= queue.cursor);) {
      const { reply, from, to } = head;
      this.#retire(head);
      this.#plan.shift();
      if (reply && reply.status === 'READ' && reply.nextOffset > from) {
        if (to > queue.cursor && !this.#accept(reply)) return;
        if (this.#plan[0] && this.#plan[0].from > queue.cursor) {
          this.#dropPlan();
          return;
        }
      } else if (reply) {
        // Whatever was planned beyond a reply that made no progress rests on a wrong guess.
        this.#dropPlan();
        if (from === queue.cursor) this.#stall(reply, wasHeld);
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
      if (cursor < this.#carefulUntil) this.#fail(new RocketMQError('MESSAGE_UNREADABLE', message, { cause }));
      else this.#dropPlan();
      this.#carefulUntil = Math.max(this.#carefulUntil, reply.nextOffset);
      return false;
    }
    this.#brokerId = reply.suggestedBrokerId;
    this.#emptyHanded = false;
    this.#backoff.reset();
    this.#recover();
    return true;
  }

  /** Handles a reply at the cursor that brought nothing. Only such a reply may move the offset. */
  #stall(reply: PullResult, wasHeld: boolean): void {
    const { cursor } = this.#queue;
    const again = this.#emptyHanded;
    this.maxOffset = reply.maxOffset;
    this.#brokerId = reply.suggestedBrokerId;
    this.#emptyHanded = true;
    this.#recover();
    if (reply.status === 'MOVED' && reply.nextOffset > cursor) {
      this.#options.onExpired(cursor, reply.nextOffset);
      this.#queue.accept(reply.records.subarray(0, 0), reply.nextOffset);
    } else if (reply.status === 'MOVED' && reply.nextOffset < cursor && reply.fromMaster) {
      this.#options.onPastEnd();
      if (again) void this.#rest();
    } else if (wasHeld) this.#backoff.reset();
    else if (again) void this.#rest();
  }

  #lose(stretch: Stretch, error: unknown, sentAt: number, hasty: boolean): void {
    const late = error instanceof TimeoutError;
    if (late) this.#options.onUnanswered();
    if (stretch.state === 'dropped') return;
    if (late || isBusy(error)) this.#options.window.strained(sentAt, now());
    if (!(late && hasty)) {
      this.#fail(error);
      return;
    }
    this.#retire(stretch);
    stretch.patient = true;
    this.#want(stretch);
    this.pump();
  }

  #startOver(): void {
    this.#dropPlan();
    this.#informed = this.#emptyHanded = false;
    this.#brokerId = MASTER_ID;
  }

  #fail(error: unknown): void {
    this.#startOver();
    this.#failing = true;
    this.#options.onFailure(error);
    void this.#rest();
  }

  #recover(): void {
    if (this.#failing) this.#options.onRecovery();
    this.#failing = false;
  }

  async #rest(): Promise<void> {
    this.#resting = true;
    await this.#backoff.wait(this.#queue.stopping);
    this.#resting = false;
    this.pump();
  }

  #want(stretch: Stretch): void {
    stretch.state = 'wanted';
    this.#wanted++;
  }

  /** Takes a stretch out of every count, and frees its bytes. */
  #retire(stretch: Stretch): void {
    const { budget, window } = this.#options;
    if (stretch.state === 'wanted') this.#wanted--;
    if (stretch.state === 'flying' && stretch.bytes > 0 && --this.#flying === 0) window.users--;
    budget.charge(this.#queue.account, -stretch.bytes);
    budget.serveLine();
    stretch.state = 'dropped';
    stretch.bytes = 0;
    stretch.reply = undefined;
  }

  #dropPlan(): void {
    for (const stretch of this.#plan.splice(0)) this.#retire(stretch);
    this.#options.budget.leaveLine(this.#queue.account);
    this.#options.window.pace.leaveLine(this.#onLink);
  }
}

function newStretch(from: number, to: number): Stretch {
  return { from, to, state: 'wanted', bytes: 0, reply: undefined, patient: false };
}
