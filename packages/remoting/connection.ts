import type { Socket } from 'node:net';
import { clearTimeout, nextTick, setImmediate, setTimeout } from '../support/timers';
import type { ConnectionOptions as TlsOptions } from 'node:tls';
import { type Command, encodeFrame, Flag, HeaderEncoding, type Payload } from './command';
import { downloadDeadline, MIN_SILENCE_MS, type TimedRequest, uploadDeadline } from './deadline';
import { dial, explainFailure, foreignProtocol } from './dial';
import { ConnectionError, messageOf, ProtocolError, quote, RocketMQError, TimeoutError } from '../support/errors';
import { FrameReader } from './frame-reader';
import { Outbox } from './outbox';
import { now } from '../support/time';

/** 5.0.0: new enough for every broker feature used here, and below the version that is sent GO_AWAY. */
const CLIENT_VERSION = 413;
const CONNECT_TIMEOUT_MS = 3000;
/** A timer this late shows that the event loop was blocked, so the server has not had its time. */
const STALL_MS = 100;
/** The most that a request is given, once, to make up for a blocked event loop. */
const STALL_EXTENSION_MS = 1000;

const NO_ANSWER_ADVICE = 'Check that it is up, reachable and a RocketMQ remoting port.';

export interface ConnectionOptions {
  readonly address: string;
  readonly tls: TlsOptions | undefined;
  /** The largest frame to accept, if that is not the usual limit. */
  readonly maxFrameBytes?: number | undefined;
  /** How long to wait before dialling. Requests wait. */
  readonly delayMs: number;
  /** Answers a request from the server. It must not reject. */
  readonly onRequest: (request: Command) => Promise<Payload | undefined>;
  /** Called at the first reply: an accepted socket alone does not show that a server is there. */
  readonly onAnswered: () => void;
  /** Requests are overdue behind a large one. That may be a slow link, or a server that has stopped. */
  readonly onSlowUpload: () => void;
  /** What to tell the user if the server cannot be reached. Undefined gives the usual advice. */
  readonly adviceIfUnreachable?: () => string | undefined;
  readonly onClose: (error: RocketMQError) => void;
}

interface Pending extends TimedRequest {
  readonly code: number;
  /** When its time ends, if it has been given more than `timeoutMs`. */
  extendedUntil: number;
  extendedForStall: boolean;
  resolve: (reply: Command) => void;
  reject: (error: RocketMQError) => void;
}

const ignore = (): void => undefined;

/** One socket that carries many requests at once. It is never reopened. */
export class Connection {
  readonly #options: ConnectionOptions;
  readonly #pending = new Map<number, Pending>();
  readonly #reader: FrameReader;
  readonly #outbox = new Outbox();
  #socket: Socket | undefined;
  #state: 'dialling' | 'open' | 'closed' = 'dialling';
  #answered = false;
  #retired = false;
  #opaque = 0;
  #heardAt = 0;
  /** When a read last ended in the middle of a frame. */
  #busyAt = -Infinity;
  /** When the first request was sent that has timed out with nothing heard since. */
  #silentSince = Infinity;
  #dialTimer: NodeJS.Timeout | undefined;
  /** One timer, set for the earliest deadline, serves every request. */
  #deadlineTimer: NodeJS.Timeout | undefined;
  #earliestDeadline = Infinity;

  constructor(options: ConnectionOptions) {
    this.#options = options;
    this.#reader = new FrameReader((command) => this.#receive(command), options.maxFrameBytes);
    if (options.delayMs > 0) this.#dialTimer = setTimeout(() => this.#dial(), options.delayMs);
    else nextTick(() => this.#dial());
  }

  /** Whether no byte has come in for a while. */
  get quiet(): boolean {
    return now() - this.#heardAt >= MIN_SILENCE_MS;
  }

  /**
   * Resolves with the reply, whatever its code. A request that has timed out before it was written is never sent.
   * @param timeoutMs the server's time to answer. The time that bytes take on a slow link is added to it.
   * @param isBulk lets other requests go first while the socket is backed up
   */
  request(payload: Payload, timeoutMs: number, isBulk = false): Promise<Command> {
    return new Promise((resolve, reject) => {
      const opaque = this.#nextOpaque();
      const sentAt = now();
      const pending: Pending = {
        frame: encode(payload, opaque, 0),
        sentAt,
        end: Infinity,
        bytesAhead: Infinity,
        onWritten: undefined,
        code: payload.code,
        timeoutMs,
        extendedUntil: 0,
        writtenWhenOverdue: undefined,
        extendedForStall: false,
        resolve,
        reject,
      };
      this.#pending.set(opaque, pending);
      this.#outbox.add(pending, isBulk);
      this.#watch(sentAt + timeoutMs);
    });
  }

  /** Sends a request that gets no reply. Resolves once the operating system has taken it. */
  oneWay(payload: Payload, isBulk = false): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#sendUnanswered(encode(payload, this.#nextOpaque(), Flag.ONE_WAY), isBulk, (cause) => {
        if (!cause) resolve();
        else
          reject(
            cause instanceof RocketMQError
              ? cause
              : explainFailure({ address: this.#options.address, secure: false, answered: true }, cause),
          );
      });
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
    for (const { reject } of this.#pending.values()) reject(error);
    this.#pending.clear();
    this.#outbox.close(error);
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
      this.#dialTimer = setTimeout(giveUp, now() - dueAt > STALL_MS ? STALL_EXTENSION_MS : 0);
    }, CONNECT_TIMEOUT_MS);
    const onReady = (): void => {
      clearTimeout(this.#dialTimer);
      this.#state = 'open';
      if (this.#socket) this.#outbox.open(this.#socket);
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
    const { address, tls, adviceIfUnreachable } = this.#options;
    const socket = { address, secure: tls !== undefined, answered: this.#answered, advice: adviceIfUnreachable?.() };
    this.close(explainFailure(socket, cause));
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
      if (this.#reader.midFrame) this.#busyAt = this.#heardAt;
    } catch (cause) {
      const advice = this.#answered ? '' : ' Check that it is a RocketMQ remoting port.';
      const message = `${quote(server)} sent a bad frame, so the connection was closed. ${messageOf(cause)}${advice}`;
      // The failure is temporary if the server has answered properly before. Otherwise it is not a RocketMQ server.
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
    this.#outbox.confirm(pending.end, this.#heardAt);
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
      this.#sendUnanswered(encode(reply, request.opaque, Flag.RESPONSE), false);
    } catch (error) {
      this.#sendUnanswered(encode({ code: 1, remark: messageOf(error) }, request.opaque, Flag.RESPONSE), false);
    }
  }

  #sendUnanswered(frame: Buffer, isBulk: boolean, onWritten?: (error?: Error | null) => void): void {
    this.#outbox.add({ frame, sentAt: 0, end: Infinity, bytesAhead: Infinity, onWritten }, isBulk);
  }

  #watch(deadline: number): void {
    if (deadline >= this.#earliestDeadline) return;
    this.#earliestDeadline = deadline;
    clearTimeout(this.#deadlineTimer);
    // Timers run before sockets are read. After a blocked event loop, read waiting replies before timing requests out.
    const fire = (): void => void setImmediate((firedAt: number) => this.#expire(firedAt), now());
    this.#deadlineTimer = setTimeout(fire, Math.max(0, deadline - now()));
  }

  /** Fails the requests that were due by `dueBy`. */
  #expire(dueBy: number): void {
    const server = quote(this.#options.address);
    let earliest = Infinity;
    let silent = false;
    for (const [opaque, pending] of this.#pending) {
      const { code, sentAt, timeoutMs, reject } = pending;
      let dueAt = Math.max(sentAt + timeoutMs, pending.extendedUntil);
      if (dueAt <= dueBy) dueAt = pending.extendedUntil = this.#extend(pending, dueAt, dueBy);
      if (dueAt > dueBy) {
        earliest = Math.min(earliest, dueAt);
        continue;
      }
      pending.frame = undefined;
      if (this.#reader.midFrame) this.#silentSince = this.#heardAt;
      else if (this.#heardAt < sentAt) this.#silentSince = Math.min(this.#silentSince, sentAt);
      silent = dueBy - this.#silentSince >= MIN_SILENCE_MS;
      const advice = this.#answered ? '' : ` ${this.#options.adviceIfUnreachable?.() ?? NO_ANSWER_ADVICE}`;
      reject(new TimeoutError(`${server} did not answer request ${code} within ${timeoutMs} ms.${advice}`));
      this.#forget(opaque);
    }
    this.#earliestDeadline = Infinity;
    if (silent) this.close(new ConnectionError(`The connection to ${server} went silent and was dropped.`));
    if (this.#state !== 'closed') this.#watch(earliest);
  }

  /** The new deadline of a request that was due at `dueAt`. If that is not after `at`, the request has timed out. */
  #extend(pending: Pending, dueAt: number, at: number): number {
    if (!pending.extendedForStall && at - dueAt > STALL_MS) {
      pending.extendedForStall = true;
      return now() + Math.min(STALL_EXTENSION_MS, pending.timeoutMs);
    }
    if (this.#state !== 'open') return 0;
    const uploadedBy = uploadDeadline(pending, this.#outbox, at);
    if (uploadedBy <= at) {
      return downloadDeadline(pending, this.#outbox, { busyAt: this.#busyAt, midFrame: this.#reader.midFrame }, at);
    }
    if (this.#outbox.largestUnconfirmed > 0 && this.quiet) this.#options.onSlowUpload();
    return uploadedBy;
  }
}

function encode(payload: Payload, opaque: number, flag: number): Buffer {
  return encodeFrame(payload, { encoding: HeaderEncoding.ROCKETMQ, version: CLIENT_VERSION, opaque, flag });
}
