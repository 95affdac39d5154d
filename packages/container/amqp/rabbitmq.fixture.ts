import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import net from 'node:net';
import { Transform } from 'node:stream';
import { connect } from 'amqplib';
import { startRabbitMQ } from '../../../scripts/cluster';
import { RABBITMQ_VERSIONS } from '../../../scripts/cluster/rabbitmq-install';
import { amqpSource } from '.';

/** Runs a suite on each RabbitMQ version. `npm run test:real` starts Jest once per RocketMQ version, and one is enough. */
export const describeEachRabbitMQ = (process.env.SKIP_RABBITMQ ? describe.skip : describe).each(
  process.env.NEWEST_RABBITMQ_ONLY ? ['4.2.5'] : RABBITMQ_VERSIONS,
);

/** Starts a RabbitMQ node for the tests of the enclosing `describe`. `rabbit` is filled in before the first of them. */
export function useRabbitMQ(options) {
  const rabbit = {};
  beforeAll(async () => Object.assign(rabbit, await startRabbitMQ(options)), 600_000);
  afterAll(() => rabbit.stop?.());

  async function onChannel(use) {
    const connection = await connect(rabbit.url, { noDelay: true });
    // RabbitMQ 3.10 ends the connection that reads from a quorum queue which is still being created.
    connection.on('error', () => {});
    try {
      return await use(await connection.createConfirmChannel());
    } finally {
      await connection.close();
    }
  }

  /** With `args`, its queues have those arguments in place of a dead-letter exchange. */
  async function newStage({ queues: count = 1, missing = false, type = 'classic', args = undefined } = {}) {
    const queues = Array.from({ length: count }, () => `q-${randomUUID()}`);
    const dead = `${queues[0]}.dead`;
    const deadLetters = [];
    const sourceOptions = { url: rabbit.url, queues };
    const stage = {
      queues,
      sourceOptions,
      source: amqpSource(sourceOptions),
      create: () =>
        onChannel(async (channel) => {
          await channel.assertQueue(dead);
          const deadLettering = { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': dead };
          const options = { arguments: { 'x-queue-type': type, ...(args ?? deadLettering) } };
          for (const queue of queues) await channel.assertQueue(queue, options);
        }),
      publish: (bodies, { queue = queues[0], ...options } = {}) =>
        onChannel((channel) => {
          for (const body of bodies) channel.sendToQueue(queue, Buffer.from(body), { persistent: true, ...options });
          return channel.waitForConfirms();
        }),
      deadLetters: () =>
        onChannel(async (channel) => {
          for (let got; (got = await channel.get(dead, { noAck: true }));) deadLetters.push(String(got.content));
          return deadLetters;
        }),
      backlog: () =>
        onChannel(async (channel) => {
          let sum = 0;
          for (const queue of queues) sum += (await channel.checkQueue(queue)).messageCount;
          return sum;
        }),
    };
    if (!missing) await stage.create();
    return stage;
  }

  /** A way to the broker that the test can cut or silence. `edit` may change what the broker sends. */
  async function startRelay(edit = (chunk) => chunk) {
    const { hostname, port } = new URL(rabbit.url);
    const sockets = [];
    const server = net.createServer((client) => {
      const upstream = net.connect(Number(port), hostname);
      const editor = new Transform({ transform: (chunk, _, done) => done(null, edit(chunk)) });
      client.pipe(upstream).pipe(editor).pipe(client);
      for (const socket of [client, upstream]) sockets.push(socket.on('error', () => {}));
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const cut = () => sockets.forEach((socket) => socket.destroy());
    return {
      url: rabbit.url.replace(port, server.address().port),
      connections: () => sockets.length / 2,
      cut,
      /** Writes to the first client as if from the broker. */
      inject: (bytes) => sockets[0].write(bytes),
      silence: () => sockets.forEach((socket) => socket.unpipe()),
      [Symbol.dispose]: () => (cut(), server.close()),
    };
  }

  return { rabbit, onChannel, newStage, startRelay };
}
