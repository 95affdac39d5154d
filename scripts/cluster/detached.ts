import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import path from 'node:path';
import { text } from 'node:stream/consumers';
import { CACHE } from '../java/toolchain';
import { type RabbitMQ, type RabbitMQOptions, startRabbitMQ } from './rabbitmq';
import { type ClusterOptions, type RealCluster, startCluster } from './rocketmq';

type Data<T> = { [K in keyof T as T[K] extends (...args: never[]) => unknown ? never : K]: T[K] };
/** A RocketMQ cluster's handle without its methods. */
export type ClusterInfo = Data<RealCluster>;
/** How to reach a detached cluster. */
export type Description = ClusterInfo | Data<RabbitMQ>;
type Kind = ClusterOptions | { readonly rabbitmq: RabbitMQOptions };

/** Each detached cluster answers on a socket here. Unlike a stored process id, that can never point at a stranger. */
const SOCKETS = path.join(CACHE, 'clusters');

function socketPath(name: string): string {
  if (!/^\w[\w.-]*$/.test(name)) throw new Error(`The name "${name}" may hold only letters, digits, ".", "_" and "-".`);
  // Relative, because a socket's path is limited to about 100 bytes.
  return path.relative('.', path.join(SOCKETS, name));
}

/** Describes or stops the cluster `name`. Gives undefined if it is not running. */
export async function control(name: string, command: 'status' | 'stop'): Promise<Description | undefined> {
  const reply = await text(connect(socketPath(name)).end(command)).catch(() => '');
  return reply ? (JSON.parse(reply) as Description) : undefined;
}

/** The names that may be running. */
export function detachedNames(): string[] {
  mkdirSync(SOCKETS, { recursive: true });
  return readdirSync(SOCKETS);
}

/** Starts a cluster that outlives this process once it is ready. */
export async function startDetached(name: string, kind: Kind): Promise<Description> {
  if (await control(name, 'status')) throw new Error(`"${name}" is already running. Stop it, or give another --name.`);
  const keeper = fork(__filename, [name, JSON.stringify(kind)], { detached: true, stdio: 'ignore' });
  const [reply] = (await Promise.race([once(keeper, 'message'), once(keeper, 'exit')])) as [unknown];
  if (typeof reply !== 'object' || !reply) throw new Error(`"${name}" did not start. ${String(reply)}`);
  keeper.disconnect();
  keeper.unref();
  return reply as Description;
}

/** The detached process: it owns the cluster until it is told to stop. */
async function keep(name: string, kind: Kind): Promise<void> {
  const abandon = (): never => process.exit(1);
  process.once('disconnect', abandon);
  const cluster = await ('rabbitmq' in kind ? startRabbitMQ(kind.rabbitmq) : startCluster(kind));
  mkdirSync(SOCKETS, { recursive: true });
  rmSync(socketPath(name), { force: true });
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    const answer = async (command: string): Promise<void> => {
      if (command === 'stop') {
        server.close();
        await cluster[Symbol.asyncDispose]();
      }
      socket.end(JSON.stringify(cluster));
    };
    socket.on('error', () => socket.destroy()).once('data', (command) => void answer(command.toString()));
  });
  await once(server.listen(socketPath(name)), 'listening');
  process.off('disconnect', abandon);
  process.send?.(cluster);
}

if (require.main === module) {
  const [name = '', kind = ''] = process.argv.slice(2);
  keep(name, JSON.parse(kind) as Kind).catch((error: unknown) => {
    process.send?.((error as Error).message, () => process.exit(1));
  });
}
