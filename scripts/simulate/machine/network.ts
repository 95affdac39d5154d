import { EventEmitter } from 'node:events';
import type net from 'node:net';
import type { Trace } from '../trace';
import type { Host } from './host';
import type { Scheduler } from './scheduler';
import { type Segment, Socket } from './socket';

const FIRST_SERVER_PORT = 9001;
const FIRST_CLIENT_PORT = 40_001;
/** A link with little bandwidth delivers a frame in pieces of this size. */
const PACKET_BYTES = 1400;

export type Direction = 'up' | 'down';

/** The connections that a fault applies to. A field that is left out matches all. */
export interface Path {
  /** A client's address. */
  readonly address?: string | undefined;
  /** Names of servers. */
  readonly servers?: readonly string[] | undefined;
}

/** A lasting state of a path, for open and new connections alike. */
export interface Condition extends Path {
  /** Nothing passes in these directions. As with TCP, it is delivered once the path is back. */
  readonly blocked?: readonly Direction[];
  readonly delayMs?: number;
  readonly bytesPerMs?: number;
}

/** One TCP connection. */
export interface Link {
  readonly host: Host;
  readonly serverName: string;
  readonly client: Socket;
  server?: Socket;
  /** True once nothing will pass again. Neither end is told. */
  dead: boolean;
  readonly pipes: Record<Direction, Pipe>;
}

/** What is on its way in one direction, in order. */
interface Pipe {
  readonly queue: { readonly at: number; readonly arrive: () => void }[];
  moving: boolean;
}

/** Connections in memory, with latency and faults. */
export class Network {
  /** The name of the server on each port. */
  readonly names = new Map<number, string>();
  readonly #scheduler: Scheduler;
  readonly #trace: Trace;
  readonly #listeners = new Map<number, { host: Host; onSocket: (socket: net.Socket) => void }>();
  readonly #links = new Set<Link>();
  readonly #conditions = new Set<Condition>();
  #serverPort = FIRST_SERVER_PORT;
  #clientPort = FIRST_CLIENT_PORT;

  constructor(scheduler: Scheduler, trace: Trace) {
    this.#scheduler = scheduler;
    this.#trace = trace;
  }

  /** The connections that are open at either end. */
  links(path: Path = {}): Link[] {
    for (const link of this.#links) {
      const waiting = !link.dead && link.pipes.up.queue.length > 0;
      if (link.client.destroyed && link.server?.destroyed !== false && !waiting) this.#links.delete(link);
    }
    return [...this.#links].filter((link) => matches(path, link));
  }

  /** The connections that a process has open. */
  linksOf(host: Host): Link[] {
    return this.links().filter((link) => link.host === host && !link.client.destroyed);
  }

  /** Gives the function that lifts the condition. */
  impose(condition: Condition): () => void {
    this.#conditions.add(condition);
    return () => {
      this.#conditions.delete(condition);
      for (const link of this.links(condition)) for (const way of ['up', 'down'] as const) this.#move(link, way);
    };
  }

  /** Resolves when what is on its way on a path now has had the time to arrive. */
  drained(path: Path): Promise<void> {
    const pipes = this.links(path).flatMap((link) => (link.dead ? [] : Object.values(link.pipes)));
    const { now } = this.#scheduler;
    return this.#scheduler.sleep(Math.max(now, ...pipes.map(({ queue }) => queue.at(-1)?.at ?? 0)) - now);
  }

  createServer(host: Host, onSocket: (socket: net.Socket) => void): net.Server {
    let port = 0;
    const change = (listening: boolean, event: string): unknown => {
      server.listening = listening;
      if (listening) this.#listeners.set(port, { host, onSocket });
      else this.#listeners.delete(port);
      process.nextTick(() => server.emit(event));
      return server;
    };
    const server = Object.assign(new EventEmitter(), {
      listening: false,
      address: () => ({ port }),
      listen: (wanted: number) => {
        port = wanted || this.#serverPort++;
        return change(true, 'listening');
      },
      close: () => change(false, 'close'),
    });
    return server as unknown as net.Server;
  }

  connect(host: Host, { port, onread }: net.TcpNetConnectOpts, onReady: () => void): net.Socket {
    const serverName = this.names.get(port) ?? String(port);
    const clientPort = this.#clientPort++;
    const client = new Socket({
      host,
      remoteAddress: '127.0.0.1',
      remotePort: port,
      onread,
      send: (segment) => this.#send(link, 'up', segment),
      watch: this.#trace.watchSocket(host.name, `${serverName}:${clientPort}`),
    });
    const pipes = { up: { queue: [], moving: false }, down: { queue: [], moving: false } };
    const link: Link = { host, serverName, client, dead: false, pipes };
    const accept = (): void => {
      const listener = this.#listeners.get(port);
      if (!listener) {
        this.#enqueue(link, 'down', 0, () => client.fail('ECONNREFUSED'));
        return;
      }
      link.server = new Socket({
        host: listener.host,
        remoteAddress: host.address,
        remotePort: clientPort,
        send: (segment) => this.#send(link, 'down', segment),
        watch: this.#trace.watchSocket(serverName, `${host.name}:${clientPort}`),
      });
      link.server.on('close', () => this.#trace.detail(serverName, `closed ${host.name}:${clientPort}`));
      this.#enqueue(link, 'down', 0, () => host.run(() => !client.destroyed && onReady(), true));
      listener.onSocket(link.server as unknown as net.Socket);
    };
    this.#links.add(link);
    this.#enqueue(link, 'up', 0, accept);
    this.#trace.detail(host.name, `dials ${serverName}:${clientPort}`);
    client.on('close', () => this.#trace.detail(host.name, `closed ${serverName}:${clientPort}`));
    return client as unknown as net.Socket;
  }

  #send(link: Link, way: Direction, segment: Segment): void {
    const deliver = (part: Segment) => () => (way === 'up' ? link.server : link.client)?.receive(part);
    if (segment === 'end') {
      this.#enqueue(link, way, 0, deliver(segment));
      return;
    }
    const bytesPerMs = Math.min(...this.#conditionsOn(link).map((condition) => condition.bytesPerMs ?? Infinity));
    const size = bytesPerMs === Infinity ? segment.length : PACKET_BYTES;
    for (let at = 0; at < segment.length; at += size) {
      const packet = segment.subarray(at, at + size);
      this.#enqueue(link, way, packet.length / bytesPerMs, deliver(packet));
    }
  }

  #enqueue(link: Link, way: Direction, sendingMs: number, arrive: () => void): void {
    if (link.dead) return;
    const { queue } = link.pipes[way];
    const delayMs = this.#conditionsOn(link).reduce((sum, condition) => sum + (condition.delayMs ?? 0), 0);
    const latencyMs = link.host.latencyMs * (1 + link.host.dice.fraction()) + delayMs;
    queue.push({ at: Math.max(this.#scheduler.now + latencyMs, queue.at(-1)?.at ?? 0) + sendingMs, arrive });
    this.#move(link, way);
  }

  #move(link: Link, way: Direction): void {
    const pipe = link.pipes[way];
    const [first] = pipe.queue;
    if (!first || pipe.moving) return;
    pipe.moving = true;
    const deliver = (): void => {
      pipe.moving = false;
      if (link.dead || this.#conditionsOn(link).some(({ blocked }) => blocked?.includes(way))) return;
      pipe.queue.shift();
      first.arrive();
      this.#move(link, way);
    };
    const waitMs = first.at - this.#scheduler.now;
    if (waitMs > 0) this.#scheduler.after(waitMs, deliver);
    else this.#scheduler.soon(deliver);
  }

  #conditionsOn(link: Link): Condition[] {
    return [...this.#conditions].filter((condition) => matches(condition, link));
  }
}

function matches({ address, servers }: Path, { host, serverName }: Link): boolean {
  return (address ?? host.address) === host.address && (servers?.includes(serverName) ?? true);
}
