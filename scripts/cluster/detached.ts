import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import path from 'node:path';
import { text } from 'node:stream/consumers';
import { CACHE } from '../java/toolchain';
import { startRabbitMQ } from './rabbitmq';
import { type ClusterOptions, startCluster } from './rocketmq';

/** How to reach a detached cluster, as environment variables. */
export type Environment = Record<string, string>;
type Kind = ClusterOptions | 'rabbitmq';

/** Each detached cluster answers on a socket here. Unlike a stored process id, that can never point at a stranger. */
const SOCKETS = path.join(CACHE, 'clusters');

function socketPath(name: string): string {
  if (!/^\w[\w.-]*$/.test(name)) throw new Error(`The name "${name}" may hold only letters, digits, ".", "_" and "-".`);
  // Relative, because a socket's path is limited to about 100 bytes.
  return path.relative('.', path.join(SOCKETS, name));
}

/** Describes or stops the cluster `name`. Gives undefined if it is not running. */
export async function control(name: string, command: 'status' | 'stop'): Promise<Environment | undefined> {
  const reply = await text(connect(socketPath(name)).end(command)).catch(() => '');
  return reply ? (JSON.parse(reply) as Environment) : undefined;
}

/** The names that may be running. */
export function detachedNames(): string[] {
  mkdirSync(SOCKETS, { recursive: true });
  return readdirSync(SOCKETS);
}

/** Starts a cluster that outlives this process once it is ready. */
export async function startDetached(name: string, kind: Kind): Promise<Environment> {
  if (await control(name, 'status')) throw new Error(`"${name}" is already running. Stop it, or give another --name.`);
  const keeper = fork(__filename, [name, JSON.stringify(kind)], { detached: true, stdio: 'ignore' });
  const [reply] = (await Promise.race([once(keeper, 'message'), once(keeper, 'exit')])) as [unknown];
  if (typeof reply !== 'object' || !reply) throw new Error(`"${name}" did not start. ${String(reply)}`);
  keeper.disconnect();
  keeper.unref();
  return reply as Environment;
}

async function start(kind: Kind): Promise<[AsyncDisposable, Partial<Environment>]> {
  if (kind === 'rabbitmq') {
    const rabbit = await startRabbitMQ();
    return [rabbit, { AMQP_URL: rabbit.url }];
  }
  const cluster = await startCluster(kind);
  const environment = {
    NAMESRV_ADDR: cluster.namesrvAddr,
    ROCKETMQ_CLUSTER: cluster.version,
    PROXY_ADDR: cluster.proxyAddr,
    ROCKETMQ_ACCESS_KEY: cluster.credentials?.accessKey,
    ROCKETMQ_SECRET_KEY: cluster.credentials?.secretKey,
    TLS_CA: cluster.certificates?.caPath,
    TLS_CERT: cluster.certificates?.clientCertPath,
    TLS_KEY: cluster.certificates?.clientKeyPath,
    CLUSTER_FOLDER: cluster.folder,
  };
  return [cluster, environment];
}

/** The detached process: it owns the cluster until it is told to stop. */
async function keep(name: string, kind: Kind): Promise<void> {
  const abandon = (): never => process.exit(1);
  process.once('disconnect', abandon);
  const [cluster, environment] = await start(kind);
  mkdirSync(SOCKETS, { recursive: true });
  rmSync(socketPath(name), { force: true });
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    const answer = async (command: string): Promise<void> => {
      if (command === 'stop') {
        server.close();
        await cluster[Symbol.asyncDispose]();
      }
      socket.end(JSON.stringify(environment));
    };
    socket.on('error', () => socket.destroy()).once('data', (command) => void answer(command.toString()));
  });
  await once(server.listen(socketPath(name)), 'listening');
  process.off('disconnect', abandon);
  process.send?.(environment);
}

if (require.main === module) {
  const [name = '', kind = ''] = process.argv.slice(2);
  keep(name, JSON.parse(kind) as Kind).catch((error: unknown) => {
    process.send?.((error as Error).message, () => process.exit(1));
  });
}
