import { EventEmitter } from 'node:events';
import type { OnReadOpts } from 'node:net';
import type { Host } from './host';

/** What travels one way on a connection: bytes, or its orderly end. */
export type Segment = Buffer | 'end';

export interface SocketOptions {
  readonly host: Host;
  readonly remoteAddress: string;
  readonly remotePort: number;
  readonly onread?: OnReadOpts | undefined;
  readonly send: (segment: Segment) => void;
  /** Sees the bytes that the process writes, and those that it reads. */
  readonly watch: (bytes: Buffer, written: boolean) => void;
}

/** The part of `net.Socket` that the client and the mock use. */
export class Socket extends EventEmitter {
  readonly remoteAddress: string;
  readonly remotePort: number;
  readonly writableLength = 0;
  destroyed = false;
  bytesRead = 0;
  bytesWritten = 0;
  readonly #options: SocketOptions;
  /** What has arrived while reading is paused. */
  #unread: Segment[] | undefined;

  constructor(options: SocketOptions) {
    super();
    this.#options = options;
    this.remoteAddress = options.remoteAddress;
    this.remotePort = options.remotePort;
  }

  get writable(): boolean {
    return !this.destroyed;
  }

  setNoDelay(): this {
    return this;
  }

  setKeepAlive(): this {
    return this;
  }

  write(bytes: Buffer, onWritten?: (error?: Error) => void): boolean {
    if (onWritten) process.nextTick(onWritten, this.destroyed ? systemError('EPIPE') : undefined);
    if (this.destroyed) return false;
    this.bytesWritten += bytes.length;
    this.#options.watch(bytes, true);
    this.#options.send(Buffer.from(bytes));
    return true;
  }

  pause(): this {
    this.#unread ??= [];
    return this;
  }

  resume(): this {
    const unread = this.#unread ?? [];
    this.#unread = undefined;
    for (const segment of unread) this.#options.host.platform.setImmediate(() => this.receive(segment));
    return this;
  }

  end(): this {
    return this.destroy();
  }

  destroy(error?: Error): this {
    if (this.destroyed) return this;
    this.destroyed = true;
    this.#options.send('end');
    this.#options.host.platform.setImmediate(() => {
      if (error) this.emit('error', error);
      this.emit('close');
    });
    return this;
  }

  /** For the network: a segment has arrived. */
  receive(segment: Segment): void {
    this.#options.host.run(() => {
      if (this.destroyed) return;
      if (this.#unread) this.#unread.push(segment);
      else if (segment !== 'end') this.#read(segment);
      else {
        this.emit('end');
        this.destroy();
      }
    }, true);
  }

  /** For the network: the connection has failed with this error code. */
  fail(code: string): void {
    this.#options.host.run(() => this.destroy(systemError(code)), true);
  }

  #read(bytes: Buffer): void {
    const { onread, watch } = this.#options;
    this.bytesRead += bytes.length;
    watch(bytes, false);
    if (!onread) return void this.emit('data', bytes);
    const buffer = onread.buffer as Buffer;
    for (let at = 0; at < bytes.length && !this.destroyed; at += buffer.length) {
      onread.callback(bytes.copy(buffer, 0, at), buffer);
    }
  }
}

function systemError(code: string): Error {
  return Object.assign(new Error(code), { code });
}
