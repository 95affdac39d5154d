import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { now, sleep } from '../../packages/support/time';
import { type ClusterOptions, startCluster, VERSIONS } from '../cluster';
import { type ClusterInfo, control, startDetached } from '../cluster/detached';
import { reservePorts } from '../cluster/ports';
import type { Codec, Tally } from './job';
import { Worker } from './worker';
import type { Relay, RelayRequest } from './workers/relay';

const SETUPS = {
  plain: {},
  secure: { acl: true, tls: 'server' },
  proxy: { proxy: true },
  kv: { brokerConfig: { popConsumerKVServiceInit: 'true', popConsumerKVServiceEnable: 'true' } },
} satisfies Record<string, ClusterOptions>;

/** Which cluster a case runs on. */
export type Setup = keyof typeof SETUPS;

/** docs/benchmark.md gives the reason for each. */
const BROKER_CONFIG = {
  messageIndexEnable: 'false',
  defaultMessageRequestMode: 'POP',
  accessMessageInMemoryMaxRatio: '100',
  messageDelayLevel: Array(18).fill('0s').join(' '),
  // RocketMQ's defaults, which the test settings shorten.
  transactionTimeOut: '6000',
  transactionCheckInterval: '30000',
  transactionOpBatchInterval: '3000',
};

/** The messages that a case works on. `queues` is per topic, and `count` is over all topics. */
export interface Dataset {
  readonly count: number;
  readonly bodyBytes: number;
  readonly queues: number;
  readonly topics: number;
  readonly codec?: Codec;
}

/** What was sent, by tag. */
export type Tallies = Record<string, Tally>;

interface Filled {
  readonly topics: string[];
  readonly byTag: Tallies;
}

/** A name that no earlier run on a kept cluster has used. */
export function uniqueName(): string {
  return `bench-${randomBytes(4).toString('hex')}`;
}

/** A one-broker cluster, and the Java program that fills it. */
export class Testbed implements AsyncDisposable {
  readonly cluster: ClusterInfo;
  readonly #filler: Worker;
  readonly #brokerAddr: string;
  readonly #stop: (() => Promise<void>) | undefined;

  private constructor(cluster: ClusterInfo, filler: Worker, stop?: () => Promise<void>) {
    this.cluster = cluster;
    this.#filler = filler;
    this.#brokerAddr = cluster.brokers[0]?.address ?? '';
    this.#stop = stop;
  }

  /** With `keep`, the cluster is the detached `bench-<setup>`, whose topics stay filled for the next run. */
  static async start(setup: Setup, keep: boolean): Promise<Testbed> {
    const chosen: ClusterOptions = SETUPS[setup];
    const brokerConfig = { ...BROKER_CONFIG, ...chosen.brokerConfig };
    const options = { ...chosen, version: VERSIONS[0], fullSpeed: true, brokerConfig };
    const name = `bench-${setup}`;
    const own = keep ? undefined : await startCluster(options);
    const cluster = own ?? (((await control(name, 'status')) ?? (await startDetached(name, options))) as ClusterInfo);
    if (keep) console.log(`Keeping the cluster. Stop it with: npm run cluster -- stop --name ${name}`);
    const filler = await Worker.java('BenchFiller', [JSON.stringify(cluster)], {
      jvmFlags: cluster.certificates?.jvmFlags,
    });
    return new Testbed(cluster, filler, own && (() => own.stop()));
  }

  /** Creates empty topics. */
  async create(queues: number, topics = [uniqueName()]): Promise<string[]> {
    await this.#command('create', { topics, queues });
    return topics;
  }

  /** Topics that hold `data`, filled now unless an earlier case or run has done it. */
  async filled(data: Dataset): Promise<Filled> {
    const manifest = path.join(this.cluster.folder, 'filled.json');
    const known = (existsSync(manifest) ? JSON.parse(readFileSync(manifest, 'utf8')) : {}) as Record<string, Filled>;
    const key = [data.count, data.bodyBytes, data.queues, data.topics, data.codec].join();
    if (known[key]) return known[key];
    const topics = await this.create(data.queues, Array.from({ length: data.topics }, uniqueName));
    const filled = { topics, byTag: await this.#command<Tallies>('fill', { ...data, topics }) };
    await this.expectStored(topics, data);
    writeFileSync(manifest, JSON.stringify({ ...known, [key]: filled }));
    return filled;
  }

  /** Sends single messages that carry their time of sending, `gapMs` apart. */
  trickle(topics: readonly string[], data: Dataset, gapMs: number): Promise<Tallies> {
    return this.#command('trickle', { ...data, topics, gapMs });
  }

  /** Waits until exactly `data.count` messages can be read, and are on disk, so that neither slows the next round. */
  async expectStored(topics: readonly string[], data: Dataset): Promise<void> {
    const deadline = now() + 60_000;
    for (;;) {
      const { count } = await this.#command<Tally>('stored', { topics, queues: data.queues });
      if (count === data.count) break;
      if (count > data.count || now() > deadline)
        throw new Error(`The broker holds ${count} of ${data.count} messages.`);
      await sleep(100);
    }
    execFileSync('sync', ['-f', this.cluster.folder]);
  }

  /** Starts a relay in front of the cluster, in a process of its own. */
  async relay(roundTripMs: number): Promise<Relay & AsyncDisposable> {
    const ports = await reservePorts(2);
    const worker = await Worker.node('relay');
    const { namesrvAddr } = this.cluster;
    const request: RelayRequest = { namesrvAddr, brokerAddr: this.#brokerAddr, firstPort: ports.first, roundTripMs };
    const dispose = (): Promise<void> => worker[Symbol.asyncDispose]().finally(() => ports.release());
    return { ...(await worker.ask<Relay>(request)), [Symbol.asyncDispose]: dispose };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#filler[Symbol.asyncDispose]();
    await this.#stop?.();
  }

  #command<T>(op: string, fields: object): Promise<T> {
    return this.#filler.ask({ op, brokerAddr: this.#brokerAddr, ...fields });
  }
}
