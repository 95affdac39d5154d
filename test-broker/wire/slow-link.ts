import { now } from '../../packages/support/time';
import { clearInterval, setInterval } from '../../packages/support/timers';

const TICK_MS = 10;
/** The link does not make up for a pause of the event loop that is longer than this. */
const MAX_CATCH_UP_MS = 200;

/** One direction of one connection. Its bytes pass at once, or in order at the pace of a `SlowLink`. */
export class Flow {
  /** Bytes that have not passed yet. */
  waitingBytes = 0;
  readonly #deliver: (bytes: Buffer) => void;
  readonly #chunks: Buffer[] = [];
  #link: SlowLink | undefined;

  constructor(deliver: (bytes: Buffer) => void) {
    this.#deliver = deliver;
  }

  /** With no link, everything that waits passes now. */
  use(link: SlowLink | undefined): void {
    this.#link?.remove(this);
    this.#link = link;
    if (link) link.add(this);
    else this.pass(Infinity);
  }

  push(bytes: Buffer): void {
    this.#chunks.push(bytes);
    this.waitingBytes += bytes.length;
    this.use(this.#link);
  }

  /** Lets up to `allowed` bytes pass, and says how many did. */
  pass(allowed: number): number {
    let passed = 0;
    for (let chunk; passed < allowed && (chunk = this.#chunks.shift());) {
      const part = chunk.subarray(0, allowed - passed);
      if (part.length < chunk.length) this.#chunks.unshift(chunk.subarray(part.length));
      passed += part.length;
      this.waitingBytes -= part.length;
      this.#deliver(part);
    }
    return passed;
  }
}

/** One direction of a network link of limited bandwidth. As with TCP, the busy connections get equal shares. */
export class SlowLink {
  readonly #bytesPerMs: number;
  readonly #flows = new Set<Flow>();
  #timer: NodeJS.Timeout | undefined;
  #tickedAt = 0;

  constructor(bytesPerSecond: number) {
    this.#bytesPerMs = bytesPerSecond / 1000;
  }

  add(flow: Flow): void {
    this.#flows.add(flow);
    if (this.#timer) return;
    this.#tickedAt = now();
    this.#timer = setInterval(() => this.#tick(), TICK_MS).unref();
  }

  remove(flow: Flow): void {
    this.#flows.delete(flow);
  }

  #tick(): void {
    const at = now();
    let allowed = Math.min(at - this.#tickedAt, MAX_CATCH_UP_MS) * this.#bytesPerMs;
    this.#tickedAt = at;
    // The smallest go first, so that the others get what those leave of their share.
    const flows = [...this.#flows].sort((a, b) => a.waitingBytes - b.waitingBytes);
    for (const [index, flow] of flows.entries()) {
      allowed -= flow.pass(Math.ceil(allowed / (flows.length - index)));
      if (flow.waitingBytes === 0) this.#flows.delete(flow);
    }
    if (this.#flows.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}

/** Both directions of a link, as a client sees them. */
export interface Bandwidth {
  readonly up: SlowLink;
  readonly down: SlowLink;
}
