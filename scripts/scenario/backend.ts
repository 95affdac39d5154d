import { MockCluster, type MockClusterOptions } from '../../test-broker';
import { type Release, releaseRule } from '../../test-broker/options';
import { type RealCluster, startCluster, usualFailover } from '../cluster';

/** The mock's delay for every level. Real test clusters have 1 s. */
export const MOCK_DELAY_MS = 50;

/** As on real test clusters, but with shorter times. */
const PRODUCER_SETTINGS = {
  transactionTimeOutMs: 200,
  transactionCheckIntervalMs: 100,
  transactionCheckMax: 300,
  recallMessageEnable: true,
};

/** What a private cluster has. */
export interface OwnClusterOptions {
  /** How many masters. Default 1. */
  readonly brokers?: number;
  /** Gives each master a readable slave. */
  readonly slave?: boolean;
  /**
   * Makes each broker a set of replicas that choose a new master by themselves: `broker-a-1` and `broker-a-2` under a
   * controller on 5.x, and three under DLedger on 4.9. `masterOf('broker-a')` tells which is the master.
   */
  readonly failover?: boolean;
  /** Settings for real brokers only. */
  readonly brokerConfig?: Readonly<Record<string, string>>;
  /** Options for the mock only. */
  readonly mock?: MockClusterOptions;
}

/** The servers behind a scenario. */
export interface Backend {
  readonly version: Release;
  readonly namesrvAddr: string;
  readonly mock?: MockCluster;
  readonly real?: RealCluster;
}

/** The release of the real cluster under test, if there is one. */
export function realRelease(): Release | undefined {
  const { ROCKETMQ_CLUSTER } = process.env;
  return ROCKETMQ_CLUSTER === undefined ? undefined : releaseRule(ROCKETMQ_CLUSTER, 'ROCKETMQ_CLUSTER');
}

/** The release under test. MOCK_VERSION picks what the mock acts as. */
export function release(): Release {
  return realRelease() ?? releaseRule(process.env.MOCK_VERSION ?? '5', 'MOCK_VERSION');
}

export async function startMock({ brokers, slave, failover, mock: options }: OwnClusterOptions): Promise<Backend> {
  const delayLevelsMs = Array<number>(18).fill(MOCK_DELAY_MS);
  const defaults = { version: release(), brokers, slaves: slave, failover, delayLevelsMs, ...PRODUCER_SETTINGS };
  const mock = await MockCluster.start({ ...defaults, ...options });
  return { version: releaseRule(options?.version ?? release(), 'version'), namesrvAddr: mock.namesrvAddr, mock };
}

export async function startOwn(options: OwnClusterOptions): Promise<Backend> {
  const version = realRelease();
  if (!version) return startMock(options);
  const { brokers, slave, brokerConfig } = options;
  const failover = options.failover ? usualFailover(version) : undefined;
  const real = await startCluster({ version, brokers, slave, failover, brokerConfig });
  return { version, namesrvAddr: real.namesrvAddr, real };
}

export async function startShared(): Promise<Backend> {
  const version = realRelease();
  if (!version) return startMock({ brokers: 2 });
  const { NAMESRV_ADDR } = process.env;
  if (!NAMESRV_ADDR) throw new Error('ROCKETMQ_CLUSTER is set without NAMESRV_ADDR. Use `npm run test:real`.');
  return { version, namesrvAddr: NAMESRV_ADDR };
}
