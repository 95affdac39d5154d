import { existsSync } from 'node:fs';
import path from 'node:path';
import { connect } from 'amqplib';
import { Sandbox } from '../process/sandbox';
import { reservePorts } from './ports';
import { Server } from './server';

const RABBITMQ_SERVER = '/usr/lib/rabbitmq/bin/rabbitmq-server';

/** A running RabbitMQ node. */
export interface RabbitMQ extends AsyncDisposable {
  /** Its AMQP URL, with the guest account. */
  readonly url: string;
  /** Ends it with `signal` (default SIGTERM), and starts it again on the same port and data. */
  restart(signal?: NodeJS.Signals): Promise<void>;
  /** Kills it and removes its data. */
  stop(): Promise<void>;
}

/** Starts RabbitMQ from Debian's package on free loopback ports, in a temporary folder. */
export async function startRabbitMQ(): Promise<RabbitMQ> {
  if (!existsSync(RABBITMQ_SERVER)) {
    throw new Error(`RabbitMQ was not found at ${RABBITMQ_SERVER}. Install it: apt-get install rabbitmq-server.`);
  }
  const ports = await reservePorts(3);
  const sandbox = new Sandbox();
  const file = (name: string): string => path.join(sandbox.folder, name);
  const url = `amqp://guest:guest@127.0.0.1:${ports.first}`;
  const epmdPort = String(ports.first + 1);
  // Erlang would otherwise start this daemon itself, and leave it running.
  const epmd = new Server(sandbox, 'epmd', { command: 'epmd', args: ['-address', '127.0.0.1', '-port', epmdPort] });
  const server = new Server(sandbox, 'rabbitmq', {
    command: RABBITMQ_SERVER,
    args: [],
    env: {
      HOME: sandbox.folder,
      ERL_EPMD_PORT: epmdPort,
      ERL_EPMD_ADDRESS: '127.0.0.1',
      RABBITMQ_NODENAME: 'test@localhost',
      RABBITMQ_NODE_IP_ADDRESS: '127.0.0.1',
      RABBITMQ_NODE_PORT: String(ports.first),
      RABBITMQ_DIST_PORT: String(ports.first + 2),
      RABBITMQ_MNESIA_BASE: file('data'),
      RABBITMQ_LOG_BASE: file('log'),
      RABBITMQ_ENABLED_PLUGINS_FILE: file('plugins'),
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '-kernel inet_dist_use_interface {127,0,0,1}',
      // Makes the start script become the Erlang VM, so that a signal and the wait for its end reach the server itself.
      RUNNING_UNDER_SYSTEMD: 'true',
    },
  });
  const start = async (): Promise<void> => {
    await server.start();
    await server.waitUntil('accept a connection', () =>
      connect(url).then(
        (connection) => connection.close().then(() => true),
        () => false,
      ),
    );
  };
  const stop = (): Promise<void> => sandbox.close().finally(() => ports.release());
  try {
    await epmd.start();
    await start();
  } catch (error) {
    await stop();
    throw error;
  }
  return { url, restart: (signal = 'SIGTERM') => server.stop(signal).then(start), stop, [Symbol.asyncDispose]: stop };
}
