import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdir, realpath, rm, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { promisify } from 'node:util';
import { lock } from 'proper-lockfile';
import { CACHE } from '../java/toolchain';

/** The RabbitMQ builds that the project is tested against: Debian's package (3.10 on Debian 12), and conda-forge's. */
export const RABBITMQ_VERSIONS = ['debian', '4.2.5'] as const;
/** One of {@link RABBITMQ_VERSIONS}. */
export type RabbitMQVersion = (typeof RABBITMQ_VERSIONS)[number];

/** Where one build is. */
export interface Installation {
  readonly server: string;
  /** A PATH on which its own Erlang comes first. */
  readonly PATH: string | undefined;
}

const DEBIAN_SERVER = '/usr/lib/rabbitmq/bin/rabbitmq-server';

/** Checks a version that came from a command line. */
export function parseRabbitMQVersion(text: string): RabbitMQVersion {
  const version = RABBITMQ_VERSIONS.find((known) => known === text.trim());
  if (!version) throw new Error(`Unknown RabbitMQ version "${text}". Use ${RABBITMQ_VERSIONS.join(' or ')}.`);
  return version;
}

/** Finds a build. The one from conda-forge is installed into the cache when it is first asked for. */
export async function findRabbitMQ(version: RabbitMQVersion): Promise<Installation> {
  if (version === 'debian') {
    if (existsSync(DEBIAN_SERVER)) return { server: DEBIAN_SERVER, PATH: process.env.PATH };
    throw new Error(`RabbitMQ was not found at ${DEBIAN_SERVER}. Install it: apt-get install rabbitmq-server.`);
  }
  await mkdir(path.join(CACHE, 'rabbitmq'), { recursive: true });
  const parent = await realpath(path.join(CACHE, 'rabbitmq'));
  const prefix = path.join(parent, version);
  // The installed scripts hold their own path, so the folder cannot be built elsewhere and renamed. A file marks the end.
  const complete = path.join(prefix, 'complete');
  const release = await lock(parent, { stale: 30_000, retries: { retries: 6000, factor: 1, minTimeout: 100 } });
  try {
    if (!existsSync(complete)) {
      await rm(prefix, { recursive: true, force: true });
      await install(version, prefix);
      await writeFile(complete, '');
    }
  } finally {
    await release();
  }
  return {
    server: path.join(prefix, 'lib/rabbitmq/sbin/rabbitmq-server'),
    PATH: [path.join(prefix, 'bin'), process.env.PATH].join(path.delimiter),
  };
}

async function install(version: string, prefix: string): Promise<void> {
  console.error(`Fetching RabbitMQ ${version} from conda-forge. This happens once.`);
  const args = ['create', '-y', '-q', '-p', prefix, '--override-channels', '-c', 'conda-forge'];
  try {
    await promisify(execFile)('micromamba', [...args, `rabbitmq-server=${version}`]);
  } catch (cause) {
    const { code, stdout = '', stderr = '' } = cause as { code?: string; stdout?: string; stderr?: string };
    const missing = `"micromamba" was not found on the PATH. Install it: it fetches RabbitMQ ${version} from conda-forge.`;
    throw new Error(code === 'ENOENT' ? missing : `micromamba failed:\n${stdout}${stderr}`, { cause });
  }
}
