/** What a scenario test needs in order to be written once, and run on the mock and on real brokers. */
import { afterAll, beforeAll } from '@jest/globals';
import { type Backend, type OwnClusterOptions, startOwn, startShared } from './backend';
import { OwnCluster, ScenarioCluster } from './scenario-cluster';

export { RequestCode, ResponseCode } from '../../test-broker';
export type { OwnClusterOptions } from './backend';
export type { ScenarioMessage } from './raw-cluster';
export type { Relay } from './relay';
export type { OwnCluster, ScenarioCluster } from './scenario-cluster';
export { until } from './until';

const START_TIMEOUT_MS = 180_000;

function use<C extends ScenarioCluster>(cluster: C, start: () => Promise<Backend>): C {
  beforeAll(async () => {
    await cluster.open(await start());
  }, START_TIMEOUT_MS);
  afterAll(() => cluster.stop());
  return cluster;
}

/**
 * Two masters, broker-a and broker-b, for the tests of this file or `describe`. They are the shared real ones when
 * ROCKETMQ_CLUSTER and NAMESRV_ADDR are set, and otherwise a mock's.
 */
export function useCluster(): ScenarioCluster {
  return use(new ScenarioCluster(), startShared);
}

/** A private cluster for the tests of this file or `describe`. A real one takes 5 to 10 s to start. */
export function useOwnCluster(options: OwnClusterOptions = {}): OwnCluster {
  return use(new OwnCluster(), () => startOwn(options));
}

/** A private cluster for one test: `await using cluster = await startOwnCluster()`. */
export async function startOwnCluster(options: OwnClusterOptions = {}): Promise<OwnCluster> {
  return new OwnCluster().open(await startOwn(options));
}
