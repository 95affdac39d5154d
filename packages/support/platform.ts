/**
 * Everything that makes one run differ from the next: clocks, timers, randomness, the host's identity and sockets.
 * The simulation builds the client and the mock with its own file in place of this one, so it costs nothing here.
 */
import { randomBytes } from 'node:crypto';
import net from 'node:net';
import { networkInterfaces } from 'node:os';
import { performance } from 'node:perf_hooks';
import * as timers from 'node:timers';

// Taken at load: a user's fake timers replace the globals, and those of `node:test` the exports of `node:timers` too.
const { setTimeout, clearTimeout, setInterval, clearInterval, setImmediate } = timers;
const timeSinceOrigin = (): number => Math.floor(performance.timeOrigin + performance.now());
const wallClock = 'clock' in Date ? timeSinceOrigin : Date.now;

export const platform = {
  setTimeout,
  clearTimeout,
  setInterval,
  clearInterval,
  setImmediate,
  /** Undefined if Jest had faked it before this was loaded. */
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it does not use `this`
  nextTick: 'clock' in process.nextTick ? undefined : (process.nextTick as (task: () => void) => void),

  /** Milliseconds on a clock that never steps, and that a user's fake timers leave alone. */
  now: (): number => performance.now(),
  /** Epoch milliseconds. Under a user's fake timers, whose `Date` stands still, it keeps running. */
  wallClock,
  /** How far a user's fake `Date` is ahead of `wallClock`. It is 0 without fake timers. */
  fakeDateLeadMs: (): number => (Date.now === wallClock ? 0 : Date.now() - wallClock()),

  /** A number from 0 up to but not including 1. It is not fit for ids. */
  random: (): number => Math.random(),
  /** Random bytes that are fit for ids, as hexadecimal text. */
  randomHex: (bytes: number): string => randomBytes(bytes).toString('hex'),

  pid: process.pid,
  /** The host's first external IPv4 address, or the loopback address if it has none. */
  hostAddress: (): string =>
    Object.values(networkInterfaces())
      .flat()
      .find((info) => info?.family === 'IPv4' && !info.internal)?.address ?? '127.0.0.1',

  connect: (options: net.TcpNetConnectOpts, onReady: () => void): net.Socket => net.connect(options, onReady),
  createServer: (onSocket: (socket: net.Socket) => void): net.Server => net.createServer(onSocket),
};

export type Platform = typeof platform;
