import { nextTick } from './timers';
import type { Socket } from 'node:net';
import { clearTimeout, setImmediate, setTimeout } from './timers';
import type { ConnectionOptions as TlsOptions } from 'node:tls';
import { type Command, encodeFrame, Flag, HeaderEncoding, type Payload } from './command';
import { dial, explainFailure, foreignProtocol } from './dial';
import { ConnectionError, messageOf, ProtocolError, quote, type RocketMQError, TimeoutError } from './errors';
import { FrameReader } from './frame-reader';
import { now } from './time';

/** 5.0.0: new enough for every broker feature used here, and below the version that is sent GO_AWAY. */
const CLIENT_VERSION = 413;
const CONNECT_TIMEOUT_MS = 3000;
/** Requests that go unanswered for less than this say nothing about the connection. */
const MIN_SILENCE_MS = 2500;
/** A timer this late shows that the event loop was blocked, so the server has not had its time. */
const STALL_MS = 100;
/** The most that a request is given, once, to make up for a blocked event loop. */
const GRACE_MS = 1000;
/** Frames are gathered into one write until the end of the tick, or until there are this many bytes. */
const FLUSH_BYTES = 64 * 1024;

export interface ConnectionOptions {
  readonly address: string;
  readonly tls: TlsOptions | undefined;
  /** How long to hold off before dialling. Requests wait. */
  readonly delayMs: number;
  /** Answers a request from the server. It must not reject. */
  readonly onRequest: (request: Command) => Promise<Payload | undefined>;
  /** Called at the first reply: an accepted socket alone does not show that a server is there. */
  readonly onAnswered: () => void;
  readonly onClose: (error: RocketMQError) => void;
}

interface Pending {
  readonly code: number;
  readonly timeoutMs: number;
  sentAt: number;
  dueAt: number;
  graced: boolean;
  resolve: (reply: Command) => void;
  reject: (error: RocketMQError) => void;
}

const ignore = (): void => undefined;

/** One socket that carries many requests at once. It is never reopened. */
export class Connection {
  readonly #options: ConnectionOptions;
  readonly #pending = new Map<number, Pending>();
  readonly #reader = new FrameReader((command) => this.#receive(command));
  #socket: Socket | undefined;
  #state: 'dialling' | 'open' | 'closed' = 'dialling';
  #answered = false;
  #retired = false;
  #opaque = 0;
  #heardAt = 0;
  /** When the first request was sent that has timed out with nothing heard since. */
  #silentSince = Infinity;
  #outbox: Buffer[] = [];
  /** The requests in the outbox. */
  #unsent: Pending[] = [];
  #outboxBytes = 0;
  #onWritten: { resolve: () => void; reject: (error: RocketMQError) => void }[] = [];
  #dialTimer: NodeJS.Timeout | undefined;
  /** One timer, set for the earliest deadline, serves every request. */
  #deadlineTimer: NodeJS.Timeout | undefined;
  #earliestDeadline = Infinity;

  constructor(options: ConnectionOptions) {
    this.#options = options;
    if (options.delayMs > 0) this.#dialTimer = setTimeout(() => this.#dial(), options.delayMs);
    else nextTick(() => this.#dial());
  }

  /** Resolves with the reply, whatever its code. */
  request(payload: Payload, timeoutMs: number): Promise<Command> {
    return new Promise((resolve, reject) => {
      const opaque = this.#nextOpaque();
      this.#send(payload, opaque, 0);
      const sentAt = now();
      const dueAt = sentAt + timeoutMs;
      const pending = { code: payload.code, timeoutMs, sentAt, dueAt, graced: false, resolve, reject };
      this.#pending.set(opaque, pending);
      if (this.#outbox.length > 0) this.#unsent.push(pending);
      this.#watch(dueAt);
    });
  }

  /** Sends a request that gets no reply. Resolves once the operating system has taken it. */
  oneWay(payload: Payload): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#onWritten.push({ resolve, reject });
      this.#send(payload, this.#nextOpaque(), Flag.ONE_WAY);
    });
  }

  /** Closes the connection once the requests in flight have ended. */
  retire(): void {
    this.#retired = true;
    if (this.#pending.size === 0) this.close();
  }

  close(error?: RocketMQError): void {
    if (this.#state === 'closed') return;
    error ??= new ConnectionError(`The connection to ${quote(this.#options.address)} was closed by this client.`);
    this.#state = 'closed';
    clearTimeout(this.#dialTimer);
    clearTimeout(this.#deadlineTimer);
    this.#socket?.destroy();
    this.#options.onClose(error);
    for (const { reject } of [...this.#pending.values(), ...this.#onWritten]) reject(error);
    this.#pending.clear();
    this.#outbox = [];
    this.#unsent = [];
    this.#onWritten = [];
  }

  #nextOpaque(): number {
    return (this.#opaque = (this.#opaque + 1) & 0x7fffffff);
  }

  #dial(): void {
    if (this.#state === 'closed') return;
    const { address, tls } = this.#options;
    const dueAt = now() + CONNECT_TIMEOUT_MS;
    const giveUp = (): void => this.#fail(new Error(`no connection within ${CONNECT_TIMEOUT_MS} ms`));
    this.#dialTimer = setTimeout(() => {
      this.#dialTimer = setTimeout(giveUp, now() - dueAt > STALL_MS ? GRACE_MS : 0);
    }, CONNECT_TIMEOUT_MS);
    const onReady = (): void => {
      clearTimeout(this.#dialTimer);
      this.#state = 'open';
      this.#flush();
    };
    try {
      this.#socket = dial({ address, tls, onReady, onBytes: (chunk, size) => this.#read(chunk, size) })
        .on('error', (error) => this.#fail(error))
        .on('end', () => this.#fail())
        .on('close', () => this.#fail());
    } catch (error) {
      this.#fail(error);
    }
  }

  #fail(cause?: unknown): void {
    this.close(explainFailure(this.#options.address, this.#options.tls !== undefined, this.#answered, cause));
  }

  #read(chunk: Buffer, size: number): void {
    const server = this.#options.address;
    const foreign = this.#heardAt === 0 && foreignProtocol(chunk.subarray(0, size));
    this.#heardAt = now();
    this.#silentSince = Infinity;
    if (foreign) {
      this.close(new ProtocolError(`${quote(server)} does not speak RocketMQ remoting but ${foreign}.`));
      return;
    }
    try {
      this.#reader.push(chunk, size);
    } catch (cause) {
      const advice = this.#answered ? '' : ' Check that it is a RocketMQ remoting port.';
      const message = `${quote(server)} sent a bad frame, so the connection was closed. ${messageOf(cause)}${advice}`;
      // A server that has answered properly may well do so again; one that never has is the wrong kind.
      this.close(new (this.#answered ? ConnectionError : ProtocolError)(message, { cause }));
    }
  }

  #receive(command: Command): void {
    if (this.#state === 'closed') return;
    if ((command.flag & Flag.RESPONSE) === 0) return void this.#serve(command);
    if (!this.#answered) {
      this.#answered = true;
      this.#options.onAnswered();
    }
    const pending = this.#pending.get(command.opaque);
    if (!pending) return;
    pending.resolve(command);
    // A busy Map's outgrown tables linger until a full collection, and through these would keep every reply alive.
    pending.resolve = pending.reject = ignore;
    this.#forget(command.opaque);
  }

  #forget(opaque: number): void {
    this.#pending.delete(opaque);
    if (this.#retired) this.retire();
  }

  async #serve(request: Command): Promise<void> {
    const reply = await this.#options.onRequest(request);
    if (!reply || request.flag & Flag.ONE_WAY || this.#state === 'closed') return;
    try {
      this.#send(reply, request.opaque, Flag.RESPONSE);
    } catch (error) {
      this.#send({ code: 1, remark: messageOf(error) }, request.opaque, Flag.RESPONSE);
    }
  }

  #send(payload: Payload, opaque: number, flag: number): void {
    const frame = encodeFrame(payload, { encoding: HeaderEncoding.ROCKETMQ, version: CLIENT_VERSION, opaque, flag });
    this.#outboxBytes += frame.length;
    if (this.#outbox.push(frame) === 1) nextTick(this.#flush);
    if (this.#outboxBytes >= FLUSH_BYTES) this.#flush();
  }

  readonly #flush = (): void => {
    const [first] = this.#outbox;
    if (this.#state !== 'open' || !first) return;
    const bytes = this.#outbox.length === 1 ? first : Buffer.concat(this.#outbox, this.#outboxBytes);
    this.#outbox = [];
    this.#outboxBytes = 0;
    // A request's time runs from here: the code that made it may have kept the thread for long since.
    const sentAt = now();
    for (const pending of this.#unsent) pending.dueAt = (pending.sentAt = sentAt) + pending.timeoutMs;
    this.#unsent = [];
    if (this.#onWritten.length === 0) return void this.#socket?.write(bytes);
    const waiting = this.#onWritten.splice(0);
    this.#socket?.write(bytes, (cause) => {
      const error = cause && explainFailure(this.#options.address, false, true, cause);
      for (const { resolve, reject } of waiting) {
        if (error) reject(error);
        else resolve();
      }
    });
  };

  #watch(deadline: number): void {
    if (deadline >= this.#earliestDeadline) return;
    this.#earliestDeadline = deadline;
    clearTimeout(this.#deadlineTimer);
    // Timers run before sockets are read. After a blocked event loop, let waiting replies in before judging.
    const fire = (): void => void setImmediate((firedAt: number) => this.#expire(firedAt), now());
    this.#deadlineTimer = setTimeout(fire, Math.max(0, deadline - now()));
  }

  /** Fails the requests that were due by `dueBy`. */
  #expire(dueBy: number): void {
    const server = quote(this.#options.address);
    let earliest = Infinity;
    let silent = false;
    for (const [opaque, pending] of this.#pending) {
      if (!pending.graced && dueBy - pending.dueAt > STALL_MS) {
        pending.graced = true;
        pending.dueAt = now() + Math.min(GRACE_MS, pending.timeoutMs);
      }
      const { code, sentAt, dueAt, timeoutMs, reject } = pending;
      if (dueAt > dueBy) {
        earliest = Math.min(earliest, dueAt);
        continue;
      }
      if (this.#heardAt < sentAt) this.#silentSince = Math.min(this.#silentSince, sentAt);
      silent = dueBy - this.#silentSince >= MIN_SILENCE_MS;
      const advice = this.#answered ? '' : ' Check that it is up, reachable and a RocketMQ remoting port.';
      reject(new TimeoutError(`${server} did not answer request ${code} within ${timeoutMs} ms.${advice}`));
      this.#forget(opaque);
    }
    this.#earliestDeadline = Infinity;
    if (silent) this.close(new ConnectionError(`The connection to ${server} went silent and was dropped.`));
    if (this.#state !== 'closed') this.#watch(earliest);
  }
}
