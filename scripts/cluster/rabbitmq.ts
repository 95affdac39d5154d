import { writeFile } from 'node:fs/promises';
import path from 'node:path';
import { connect } from 'amqplib';
import { Sandbox } from '../process/sandbox';
import { reservePorts } from './ports';
import { findRabbitMQ, type RabbitMQVersion } from './rabbitmq-install';
import { Server } from './server';

/** A user with rights on one vhost. Both are created when the node starts. */
export interface Account {
  readonly user: string;
  readonly password: string;
  readonly vhost: string;
  /** A pattern for the names that the user may declare. Default: all. */
  readonly configure?: string;
}

/** The options of {@link startRabbitMQ}. */
export interface RabbitMQOptions {
  /** Default: Debian's package. */
  readonly version?: RabbitMQVersion;
  /** Accounts besides guest. */
  readonly accounts?: readonly Account[];
}

/** A running RabbitMQ node. */
export interface RabbitMQ extends AsyncDisposable {
  /** Its AMQP URL, with the guest account. */
  readonly url: string;
  /** Ends it with `signal` (default SIGTERM), and starts it again on the same port and data. */
  restart(signal?: NodeJS.Signals): Promise<void>;
  /** Kills it and removes its data. */
  stop(): Promise<void>;
}

/** The accounts in the format of RabbitMQ's definitions file. */
function definitionsOf(accounts: readonly Account[]): object {
  return {
    users: accounts.map(({ user, password }) => ({ name: user, password, tags: '' })),
    vhosts: [...new Set(accounts.map(({ vhost }) => vhost))].map((name) => ({ name })),
    permissions: accounts.map(({ user, vhost, configure = '.*' }) => ({
      user,
      vhost,
      configure,
      write: '.*',
      read: '.*',
    })),
  };
}

/** Starts RabbitMQ on free loopback ports, in a temporary folder. */
export async function startRabbitMQ({ version = 'debian', accounts = [] }: RabbitMQOptions = {}): Promise<RabbitMQ> {
  const { server: command, PATH } = await findRabbitMQ(version);
  const ports = await reservePorts(3);
  const sandbox = new Sandbox();
  const file = (name: string): string => path.join(sandbox.folder, name);
  const url = `amqp://guest:guest@127.0.0.1:${ports.first}`;
  const epmdPort = String(ports.first + 1);
  // Erlang would otherwise start this daemon itself, and leave it running.
  const epmd = new Server(sandbox, 'epmd', {
    command: 'epmd',
    args: ['-address', '127.0.0.1', '-port', epmdPort],
    env: { PATH },
  });
  const server = new Server(sandbox, 'rabbitmq', {
    command,
    args: [],
    env: {
      PATH,
      HOME: sandbox.folder,
      ERL_EPMD_PORT: epmdPort,
      ERL_EPMD_ADDRESS: '127.0.0.1',
      RABBITMQ_NODENAME: 'test@localhost',
      RABBITMQ_NODE_IP_ADDRESS: '127.0.0.1',
      RABBITMQ_NODE_PORT: String(ports.first),
      RABBITMQ_DIST_PORT: String(ports.first + 2),
      RABBITMQ_CONFIG_FILE: file('rabbitmq.conf'),
      RABBITMQ_MNESIA_BASE: file('data'),
      RABBITMQ_LOG_BASE: file('log'),
      RABBITMQ_ENABLED_PLUGINS_FILE: file('plugins'),
      // A channel looks for consumer timeouts on each tick, which is otherwise once a minute.
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:
        '-kernel inet_dist_use_interface {127,0,0,1} -rabbit channel_tick_interval 100',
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
    const guest = { user: 'guest', password: 'guest', vhost: '/' };
    await writeFile(file('definitions.json'), JSON.stringify(definitionsOf([guest, ...accounts])));
    await writeFile(file('rabbitmq.conf'), `load_definitions = ${file('definitions.json')}\n`);
    await epmd.start();
    await start();
  } catch (error) {
    await stop();
    throw error;
  }
  return { url, restart: (signal = 'SIGTERM') => server.stop(signal).then(start), stop, [Symbol.asyncDispose]: stop };
}
