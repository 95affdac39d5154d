import { randomInt } from 'node:crypto';
import { createServer, type Server } from 'node:net';

const BLOCK_SIZE = 64;
/** Below the ephemeral range, so that no outgoing connection takes the port of a server that is restarting. */
const FIRST_PORT = 12_000;
const BLOCKS = 300;

/** A run of free ports, which no other cluster will choose until it is released. */
export interface Ports {
  readonly first: number;
  release(): void;
}

function tryListen(port: number): Promise<Server | undefined> {
  return new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy()).unref();
    server.once('error', () => resolve(undefined)).listen(port, '127.0.0.1', () => resolve(server));
  });
}

/** Reserves `count` consecutive ports. Listening on the port before them is the lock, and it ends with this process. */
export async function reservePorts(count: number): Promise<Ports> {
  if (count >= BLOCK_SIZE) throw new Error(`This needs ${count} ports, and ${BLOCK_SIZE - 1} is the most.`);
  for (let attempt = 0; attempt < BLOCKS; attempt++) {
    const base = FIRST_PORT + randomInt(BLOCKS) * BLOCK_SIZE;
    const guard = await tryListen(base);
    if (!guard) continue;
    const probes = await Promise.all(Array.from({ length: count }, (_, index) => tryListen(base + 1 + index)));
    for (const probe of probes) probe?.close();
    if (probes.every(Boolean)) return { first: base + 1, release: () => void guard.close() };
    guard.close();
  }
  throw new Error(`Found no ${count} free ports in a row on 127.0.0.1.`);
}
