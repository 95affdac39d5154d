import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { performance } from 'node:perf_hooks';
import { createInterface } from 'node:readline';
import { clusterInfoRequest } from '../../cluster/probe';

// Puts a round trip between clients and a one-broker cluster. It takes a RelayRequest and answers with a Relay.

/** The cluster to stand in front of, and two free ports with as many digits as the broker's. */
export interface RelayRequest {
  readonly namesrvAddr: string;
  readonly brokerAddr: string;
  readonly firstPort: number;
  readonly roundTripMs: number;
}

/** What clients use as their name server, and the median time in which the broker answered through the relay. */
export interface Relay {
  readonly namesrvAddr: string;
  readonly measuredMs: number;
}

function dial(address: string): Socket {
  return connect({ host: '127.0.0.1', port: Number(address.split(':')[1]), noDelay: true });
}

async function listen(port: number, target: string, join: (client: Socket, server: Socket) => void): Promise<string> {
  const listener = createServer({ noDelay: true }, (client) => {
    const server = dial(target);
    const cut = (): void => {
      client.destroy();
      server.destroy();
    };
    for (const socket of [client, server]) socket.on('error', cut).on('close', cut);
    join(client, server);
  });
  await once(listener.listen(port, '127.0.0.1').unref(), 'listening');
  return `127.0.0.1:${port}`;
}

/** The whole delay is put on requests, which are small, so that replies cost the shared cores as little as possible. */
function delay(from: Socket, to: Socket, ms: number): void {
  const held: { due: number; chunk: Buffer }[] = [];
  const release = (): void => {
    to.cork();
    for (let next = held[0]; next && next.due <= performance.now(); next = held[0]) {
      to.write(next.chunk);
      held.shift();
    }
    to.uncork();
    if (held[0]) setTimeout(release, held[0].due - performance.now());
  };
  from.on('data', (chunk) => {
    if (held.push({ due: performance.now() + ms, chunk }) === 1) setTimeout(release, ms);
  });
}

/** Swaps one address for another of the same length, in whole frames, so that no length needs correcting. */
function rewrite(from: Socket, to: Socket, address: string, replacement: string): void {
  let pending = Buffer.alloc(0);
  from.on('data', (chunk) => {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= 4 && pending.length >= 4 + pending.readInt32BE(0)) {
      const end = 4 + pending.readInt32BE(0);
      to.write(pending.toString('latin1', 0, end).replaceAll(address, replacement), 'latin1');
      pending = pending.subarray(end);
    }
  });
}

async function measure(address: string): Promise<number> {
  const socket = dial(address);
  const times: number[] = [];
  while (times.length < 41) {
    const start = performance.now();
    socket.write(clusterInfoRequest());
    await once(socket, 'data');
    times.push(performance.now() - start);
  }
  socket.destroy();
  return times.sort((a, b) => a - b)[20] ?? NaN;
}

async function start({ namesrvAddr, brokerAddr, firstPort, roundTripMs }: RelayRequest): Promise<Relay> {
  const relayedBroker = await listen(firstPort, brokerAddr, (client, server) => {
    delay(client, server, roundTripMs);
    server.pipe(client);
  });
  const relayedNamesrv = await listen(firstPort + 1, namesrvAddr, (client, server) => {
    client.pipe(server);
    rewrite(server, client, brokerAddr, relayedBroker);
  });
  return { namesrvAddr: relayedNamesrv, measuredMs: await measure(relayedBroker) };
}

createInterface({ input: process.stdin }).on('line', (line) => {
  void start(JSON.parse(line) as RelayRequest).then((relay) => console.log(JSON.stringify(relay)));
});
