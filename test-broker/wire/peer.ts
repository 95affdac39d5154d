import type { Socket } from 'node:net';
import { RequestCode, ResponseCode, VERSION_5 } from '../../packages/protocol/codes';
import {
  type Command,
  encodeFrame,
  type ExtFields,
  Flag,
  HeaderEncoding,
  MAX_POP_REPLY_BYTES,
  type Payload,
} from '../../packages/remoting/command';
import { messageOf } from '../../packages/support/errors';
import { FrameReader } from '../../packages/remoting/frame-reader';
import { clearTimeout, setTimeout } from '../../packages/support/timers';
import { type Bandwidth, Flow } from './slow-link';

/** The most that waits to be read, and on 5.x also to be written, before the socket is no longer read. */
const BACKED_UP_BYTES = 64 * 1024;

/** What a request comes to. Nothing is sent for undefined. A reply that is passed on keeps its sender's version. */
export type Answer = (Payload & { readonly version?: number }) | undefined;
export type Handler = (request: Command, peer: Peer) => Answer | Promise<Answer>;

/** Thrown by a handler to answer with an error code. */
export class Refusal extends Error {
  constructor(
    readonly code: number,
    remark: string,
    readonly ext?: ExtFields,
  ) {
    super(remark);
  }
}

/** One end of a connection. It answers requests and can make its own. */
export class Peer {
  readonly socket: Socket;
  /** The other end's `host:port`. */
  readonly address: string;
  /** While true, frames in both directions vanish. */
  silent = false;
  readonly #version: number;
  readonly #handler: Handler;
  readonly #waiting = new Map<number, (reply?: Command) => void>();
  readonly #incoming: Flow;
  readonly #outgoing: Flow;
  #opaque = 0;
  #paused = false;

  constructor(socket: Socket, version: number, handler: Handler) {
    this.socket = socket;
    this.address = `${socket.remoteAddress ?? '127.0.0.1'}:${socket.remotePort ?? 0}`;
    this.#version = version;
    this.#handler = handler;
    const reader = new FrameReader((command) => this.#receive(command));
    this.#incoming = new Flow((bytes) => {
      try {
        reader.push(bytes);
      } catch {
        socket.destroy();
      }
      this.#pushBack();
    });
    this.#outgoing = new Flow((bytes) => {
      if (!this.silent && socket.writable) socket.write(bytes);
      this.#pushBack();
    });
    socket.setNoDelay(true);
    socket.on('data', (chunk) => {
      this.#incoming.push(chunk);
      this.#pushBack();
    });
    socket.on('error', () => socket.destroy());
    socket.on('close', () => {
      for (const settle of this.#waiting.values()) settle();
      this.limit(undefined);
    });
  }

  /** Makes this connection's bytes pass through a slow link, or with undefined at full speed. */
  limit(bandwidth: Bandwidth | undefined): void {
    this.#incoming.use(bandwidth?.up);
    this.#outgoing.use(bandwidth?.down);
  }

  /** Sends a request. Gives undefined if it is one-way, or if the connection or `timeoutMs` ends before the reply. */
  request(request: Command, timeoutMs?: number): Promise<Command | undefined> {
    const opaque = ++this.#opaque;
    this.#write(encodeFrame(request, { ...request, opaque }));
    if (request.flag & Flag.ONE_WAY || this.socket.destroyed) return Promise.resolve(undefined);
    return new Promise((resolve) => {
      const settle = (reply?: Command): void => {
        clearTimeout(timer);
        this.#waiting.delete(opaque);
        resolve(reply);
      };
      const timer = timeoutMs === undefined ? undefined : setTimeout(settle, timeoutMs);
      this.#waiting.set(opaque, settle);
    });
  }

  #receive(command: Command): void {
    if (this.silent || this.socket.destroyed) return;
    if (command.flag & Flag.RESPONSE) this.#waiting.get(command.opaque)?.(command);
    else void this.#serve(command);
  }

  async #serve(request: Command): Promise<void> {
    const respond = (reply: Answer): void => {
      if (!reply || request.flag & Flag.ONE_WAY) return;
      // As on real servers: 5.x always answers in JSON, and 4.9 in the request's encoding.
      const encoding = this.#version < VERSION_5 ? request.encoding : HeaderEncoding.JSON;
      const version = reply.version ?? this.#version;
      const maxBytes = request.code === RequestCode.POP_MESSAGE ? MAX_POP_REPLY_BYTES : undefined;
      this.#write(encodeFrame(reply, { encoding, version, opaque: request.opaque, flag: Flag.RESPONSE }, maxBytes));
    };
    try {
      respond(await this.#handler(request, this));
    } catch (error) {
      respond(replyTo(error));
    }
  }

  #write(frame: Buffer): void {
    if (!this.silent && this.socket.writable) this.#outgoing.push(frame);
  }

  /** A real 5.x server stops reading a connection while its replies are backed up. */
  #pushBack(): void {
    const unwritten = this.#version >= VERSION_5 ? this.#outgoing.waitingBytes : 0;
    const paused = Math.max(this.#incoming.waitingBytes, unwritten) > BACKED_UP_BYTES;
    if (paused === this.#paused) return;
    this.#paused = paused;
    if (paused) this.socket.pause();
    else this.socket.resume();
  }
}

/** The reply for what a handler threw. */
export function replyTo(error: unknown): Payload {
  const { code, ext } = error instanceof Refusal ? error : { code: ResponseCode.SYSTEM_ERROR, ext: undefined };
  return { code, ext, remark: messageOf(error).slice(0, 2000) };
}
