/** What the lanes need to know of a message. */
export interface Sequenced {
  readonly queueOffset: number;
  readonly body: Buffer;
}

/** One key. It exists only while the key has a message or a running call. */
interface Lane<M> {
  readonly key: string;
  /** In offset order. */
  readonly waiting: M[];
  /** How many messages have been handed out, and neither finished nor put back. */
  unsettled: number;
  inCall: boolean;
  isReady: boolean;
}

/**
 * Decides which messages of one queue may run side by side. A key's next call begins only when its last call has
 * returned, and each message of that call has been finished or put back.
 */
export class KeyLanes<M extends Sequenced> {
  /** How many messages wait in the lanes. */
  waiting = 0;
  /** The size of their bodies. */
  waitingBytes = 0;
  /** Called when a key is no longer held by a call or by an unsettled message. */
  onFree: () => void = () => undefined;
  readonly #byKey = new Map<string, Lane<M>>();
  /** The lanes whose next call may begin, the one that has waited longest first. */
  readonly #ready: Lane<M>[] = [];
  readonly #unsettled = new Map<M, Lane<M>>();
  /** The running calls, by their first message. */
  readonly #calls = new Map<M, Lane<M>>();

  /** How many calls may begin now. */
  get ready(): number {
    return this.#ready.length;
  }

  /** How many keys are remembered. */
  get size(): number {
    return this.#byKey.size;
  }

  /** Messages must be added in offset order. */
  add(key: string, message: M): void {
    let lane = this.#byKey.get(key);
    if (lane) lane.waiting.push(message);
    else this.#byKey.set(key, (lane = { key, waiting: [message], unsettled: 0, inCall: false, isReady: false }));
    this.#count(message, 1);
    this.#update(lane);
  }

  /** The first message of a new call. */
  beginCall(): M | undefined {
    const lane = this.#ready.shift();
    const message = lane && this.#handOut(lane);
    if (!lane || !message) return undefined;
    lane.isReady = false;
    lane.inCall = true;
    this.#calls.set(message, lane);
    return message;
  }

  /** One more message for the call that began with `first`. */
  extendCall(first: M): M | undefined {
    const lane = this.#calls.get(first);
    return lane && this.#handOut(lane);
  }

  endCall(first: M): void {
    const lane = this.#calls.get(first);
    if (!lane) return;
    this.#calls.delete(first);
    lane.inCall = false;
    if (this.#update(lane)) this.onFree();
  }

  /** The message will not be handed out again. */
  finish(message: M): void {
    const lane = this.#settle(message);
    if (lane && this.#update(lane)) this.onFree();
  }

  /** The message will be handed out again, ahead of its key's later ones. */
  putBack(message: M): void {
    const lane = this.#settle(message);
    if (!lane) return;
    const later = lane.waiting.findIndex((other) => other.queueOffset > message.queueOffset);
    lane.waiting.splice(later < 0 ? lane.waiting.length : later, 0, message);
    this.#count(message, 1);
    if (this.#update(lane)) this.onFree();
  }

  /** Forgets every message. A running call keeps its key until it ends, so that it never overlaps with a later one. */
  clear(): void {
    this.#unsettled.clear();
    this.#ready.length = this.waiting = this.waitingBytes = 0;
    for (const lane of this.#byKey.values()) {
      lane.waiting.length = lane.unsettled = 0;
      this.#update(lane);
    }
  }

  #handOut(lane: Lane<M>): M | undefined {
    const message = lane.waiting.shift();
    if (!message) return undefined;
    this.#count(message, -1);
    this.#unsettled.set(message, lane);
    lane.unsettled++;
    return message;
  }

  #settle(message: M): Lane<M> | undefined {
    const lane = this.#unsettled.get(message);
    if (!lane) return undefined;
    this.#unsettled.delete(message);
    lane.unsettled--;
    return lane;
  }

  /** Lists or forgets a lane that nothing holds. False if something still does. */
  #update(lane: Lane<M>): boolean {
    if (lane.inCall || lane.unsettled > 0) return false;
    if (lane.waiting.length === 0) this.#byKey.delete(lane.key);
    else if (!lane.isReady) {
      lane.isReady = true;
      this.#ready.push(lane);
    }
    return true;
  }

  #count({ body }: M, change: 1 | -1): void {
    this.waiting += change;
    this.waitingBytes += change * body.length;
  }
}
