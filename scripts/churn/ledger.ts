import { nextOfKey, orderingKeyAt } from './keys';

/** A message that a broker has acknowledged. Times are epoch milliseconds. */
export interface Sent {
  readonly key: number;
  /** `brokerName/queueId`. */
  readonly queue: string;
  readonly offset: number;
  readonly at: number;
}

/** A message that a member has finished. `at` is when its work began. */
export type Delivery = Sent;

/** A time in which nobody could have consumed, on one broker or on all. It does not count as a pause. */
export interface Outage {
  readonly from: number;
  readonly to: number;
  readonly brokerName?: string;
}

/** What happened to one group during one event. */
export interface Figures {
  readonly sent: number;
  readonly lost: number;
  readonly repeated: number;
  /** Deliveries that jumped past the next message of their queue or key. Going back to repeat some, in order, is not one. */
  readonly outOfOrder: number;
  /** The longest that a queue delivered nothing new while a message waited in it. With POP: that any message waited. */
  readonly pauseMs: number;
}

/** The figures of two groups that were sent the same messages. */
export function combine(a: Figures, b: Figures): Figures {
  return {
    sent: a.sent,
    lost: a.lost + b.lost,
    repeated: a.repeated + b.repeated,
    outOfOrder: a.outOfOrder + b.outOfOrder,
    pauseMs: Math.max(a.pauseMs, b.pauseMs),
  };
}

/** An undelivered message is given up on once its queue has gone this far past it. */
const GIVE_UP_SPAN = 100;

/** Everything that one group has delivered, checked against what was sent. */
export class Ledger {
  /** When each key was first delivered. */
  readonly #firstAt = new Map<number, number>();
  readonly #highest = new Map<string, number>();
  readonly #next = new Map<string, number>();
  #deliveries: Delivery[] = [];
  #repeated = 0;
  readonly #byMessage: boolean;
  readonly #byKey: boolean;

  /** @param options `byMessage` is for POP, where a queue goes on while some of its messages are hidden */
  constructor({ byMessage = false, byKey = false } = {}) {
    this.#byMessage = byMessage;
    this.#byKey = byKey;
  }

  record(delivery: Delivery): void {
    const { key, offset, at } = delivery;
    const lane = this.#laneOf(delivery);
    if (this.#firstAt.has(key)) this.#repeated++;
    else this.#firstAt.set(key, at);
    this.#highest.set(lane, Math.max(offset, this.#highest.get(lane) ?? 0));
    this.#deliveries.push(delivery);
  }

  hasDelivered({ key }: Sent): boolean {
    return this.#firstAt.has(key);
  }

  /** Whether each of these messages has been delivered or left far behind. */
  hasPassed(sent: readonly Sent[]): boolean {
    if (this.#byMessage) return sent.every((message) => this.hasDelivered(message));
    return sent.every(
      (it) => this.hasDelivered(it) || (this.#highest.get(this.#laneOf(it)) ?? 0) > it.offset + GIVE_UP_SPAN,
    );
  }

  /** Judges `sent`, and the deliveries since the last call. */
  close(sent: readonly Sent[], outage?: Outage): Figures {
    const figures = {
      sent: sent.length,
      lost: sent.filter((message) => !this.hasDelivered(message)).length,
      repeated: this.#repeated,
      outOfOrder: this.#countJumps(),
      pauseMs: this.#longestPause(sent, outage),
    };
    this.#deliveries = [];
    this.#repeated = 0;
    return figures;
  }

  /** Names the messages that must keep their order with this one. */
  #laneOf({ queue, offset }: Sent): string {
    return this.#byKey ? `${queue} ${orderingKeyAt(offset)}` : queue;
  }

  #countJumps(): number {
    let jumps = 0;
    // Members report through separate pipes, so only the clock orders their lines.
    for (const delivery of this.#deliveries.sort((a, b) => a.at - b.at)) {
      const [{ offset }, lane] = [delivery, this.#laneOf(delivery)];
      if (offset > (this.#next.get(lane) ?? Infinity)) jumps++;
      this.#next.set(lane, this.#byKey ? nextOfKey(offset) : offset + 1);
    }
    return jumps;
  }

  #longestPause(sent: readonly Sent[], outage: Outage | undefined): number {
    const delivered = sent.flatMap((message) => {
      const end = this.#firstAt.get(message.key);
      return end === undefined ? [] : [{ ...message, end }];
    });
    const movedAt = new Map<string, number>();
    let longest = 0;
    for (const { queue, at, end } of delivered.sort((a, b) => a.end - b.end)) {
      const start = this.#byMessage ? at : Math.max(at, movedAt.get(queue) ?? 0);
      const affected = outage && (outage.brokerName === undefined || queue.startsWith(`${outage.brokerName}/`));
      const excused = affected ? Math.max(0, Math.min(end, outage.to) - Math.max(start, outage.from)) : 0;
      longest = Math.max(longest, end - start - excused);
      movedAt.set(queue, end);
    }
    return longest;
  }
}
