import { once } from 'node:events';
import type { AddressInfo, Server, Socket } from 'node:net';
import type { Command } from '../../packages/remoting/command';
import { messageOf, RocketMQError } from '../../packages/support/errors';
import { platform } from '../../packages/support/platform';
import type { Interceptors } from './interceptors';
import { type Answer, type Handler, Peer } from './peer';
import type { Bandwidth } from './slow-link';

const LOOPBACK = '127.0.0.1';

export interface FrameServerOptions {
  readonly name: string;
  /** The protocol version that its frames carry. */
  readonly version: number;
  /** 0 takes a free one. */
  readonly port: number;
  readonly interceptors: Interceptors;
  readonly handle: Handler;
  readonly onOpen?: (peer: Peer) => void;
  readonly onClose?: (peer: Peer) => void;
}

/** A loopback port on which every request passes the interceptors. It keeps its port when closed and reopened. */
export class FrameServer {
  readonly name: string;
  readonly peers = new Set<Peer>();
  /** Whether new connections start out silent. */
  silent = false;
  readonly #options: FrameServerOptions;
  #port: number;
  #bandwidth: Bandwidth | undefined;
  #listener: Server | undefined;

  constructor(options: FrameServerOptions) {
    this.name = options.name;
    this.#options = options;
    this.#port = options.port;
  }

  get address(): string {
    return `${LOOPBACK}:${this.#port}`;
  }

  get listening(): boolean {
    return this.#listener !== undefined;
  }

  async listen(): Promise<void> {
    if (this.#listener) return;
    const listener = (this.#listener = platform.createServer((socket) => this.#accept(socket)));
    try {
      await once(listener.listen(this.#port, LOOPBACK), 'listening');
    } catch (cause) {
      this.#listener = undefined;
      const message = `${this.name} cannot listen on ${this.address}: ${messageOf(cause)}. Choose another port.`;
      throw new RocketMQError('PORT_UNAVAILABLE', message, { cause });
    }
    this.#port = (listener.address() as AddressInfo).port;
    if (this.#listener !== listener) listener.close();
  }

  /** Stops listening and cuts every connection. */
  async close(): Promise<void> {
    const listener = this.#listener;
    this.#listener = undefined;
    this.cut();
    if (listener?.listening) await once(listener.close(), 'close');
  }

  /** Puts open and new connections behind a slow link, or with undefined takes it away. */
  limit(bandwidth: Bandwidth | undefined): void {
    this.#bandwidth = bandwidth;
    for (const peer of this.peers) peer.limit(bandwidth);
  }

  cut(): void {
    for (const peer of this.peers) {
      peer.socket.destroy();
      this.#forget(peer);
    }
  }

  /** Sends a request to a client, by way of the interceptors. */
  call(peer: Peer, request: Command, timeoutMs?: number): Promise<Answer> {
    const place = { server: this.name, socket: peer.socket, toClient: true };
    return this.#options.interceptors.run(request, place, () => peer.request(request, timeoutMs));
  }

  #accept(socket: Socket): void {
    const { version, interceptors, handle, onOpen } = this.#options;
    const place = { server: this.name, socket, toClient: false };
    const peer = new Peer(socket, version, (request, from) =>
      interceptors.run(request, place, () => handle(request, from)),
    );
    peer.silent = this.silent;
    peer.limit(this.#bandwidth);
    this.peers.add(peer);
    socket.on('close', () => this.#forget(peer));
    onOpen?.(peer);
  }

  #forget(peer: Peer): void {
    if (this.peers.delete(peer)) this.#options.onClose?.(peer);
  }
}
