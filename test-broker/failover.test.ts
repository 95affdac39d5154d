import { parseBody } from '../packages/protocol/json';
import { within } from '../packages/support/time';
import { until } from '../scripts/scenario';
import { MockCluster, RequestCode, ResponseCode } from '.';
import { RawClient } from './raw-client.fixture';

const start = (options = {}) => MockCluster.start({ topics: { t: 1 }, ...options });

/** A raw client of one server. */
function clientOf(cluster, server) {
  const client = new RawClient({ addressOf: () => cluster.addressOf(server) });
  return Object.assign(client, { [Symbol.dispose]: () => client.close() });
}

async function listedIds(cluster) {
  using client = clientOf(cluster, 'namesrv');
  const { body } = await client.request(RequestCode.GET_BROKER_CLUSTER_INFO);
  return Object.keys(parseBody(body).brokerAddrTable['broker-a']?.brokerAddrs ?? {});
}

describe('failover', () => {
  test.each([
    ['5', 12_000],
    ['4', 10_000],
  ])('on %s.x a new master has the offsets that it copied, every %d ms', async (version, intervalMs) => {
    await using cluster = await start({ version, failover: true });
    using client = clientOf(cluster, 'broker-a-1');
    await client.heartbeat('me');
    await client.commit(3);
    cluster.advanceTime(intervalMs);
    await client.commit(5);
    cluster.advanceTime(intervalMs / 2);
    expect(cluster.switchMaster('broker-a')).toBe('broker-a-2');
    expect(cluster.offsets('g', 't')[0].committed).toBe(3);
  });

  test('there is no master for electionMs, and the old one returns as a slave', async () => {
    await using cluster = await start({ failover: true, electionMs: 60_000 });
    await cluster.killServer('broker-a-1');
    expect([cluster.masterOf('broker-a'), await listedIds(cluster)]).toEqual([undefined, ['2']]);
    cluster.advanceTime(60_000);
    await cluster.startServer('broker-a-1');
    expect([cluster.masterOf('broker-a'), await listedIds(cluster)]).toEqual(['broker-a-2', ['0', '1']]);
  });

  test('when every server has stopped, the first to return is the master', async () => {
    await using cluster = await start({ failover: true });
    await cluster.stopServer('broker-a-2');
    expect(() => cluster.switchMaster('broker-a')).toThrow('broker-a has no other server that is up');
    await cluster.stopServer('broker-a-1');
    await cluster.startServer('broker-a-2');
    expect(cluster.masterOf('broker-a')).toBe('broker-a-2');
  });

  test('a frozen master is replaced after 10 s, unless it is thawed before', async () => {
    await using cluster = await start({ failover: true });
    cluster.freezeServer('broker-a-1');
    cluster.advanceTime(5000);
    cluster.thawServer('broker-a-1');
    cluster.advanceTime(10_000);
    expect(cluster.masterOf('broker-a')).toBe('broker-a-1');
    cluster.freezeServer('broker-a-1');
    cluster.advanceTime(10_000);
    expect([cluster.masterOf('broker-a'), await listedIds(cluster)]).toEqual(['broker-a-2', ['0']]);
    cluster.thawServer('broker-a-1');
    expect(await listedIds(cluster)).toEqual(['0', '1']);
  });

  test('what cannot work is refused with its cause', async () => {
    await expect(start({ failover: true, slaves: true })).rejects.toThrow('Choose slaves or failover');
    await using plain = await start({ slaves: true });
    expect(() => plain.switchMaster('broker-a')).toThrow('failover: true');
    expect(() => plain.masterOf('broker-b')).toThrow('broker-a');
    await plain.stopServer('broker-a');
    expect(() => plain.freezeServer('broker-a')).toThrow('is not running');
  });
});

describe('a frozen broker', () => {
  test('holds back the reply to a pull that it was holding', async () => {
    await using cluster = await start();
    using client = clientOf(cluster, 'broker-a');
    const seen = cluster.intercept(RequestCode.PULL_MESSAGE);
    const pull = client.pull({ sysFlag: 6, suspendTimeoutMillis: 15_000 });
    await seen.first;
    cluster.freezeServer('broker-a');
    cluster.publish({ topic: 't', body: 'a' });
    expect(await within(50, pull)).toBe(false);
    cluster.thawServer('broker-a');
    expect((await pull).bodies).toEqual(['a']);
  });

  test('loses its waiting requests when it is killed', async () => {
    await using cluster = await start({ version: '4' });
    using client = clientOf(cluster, 'broker-a');
    const seen = cluster.intercept(RequestCode.UPDATE_CONSUMER_OFFSET);
    cluster.freezeServer('broker-a');
    const outcome = client.commit(3).catch(({ code }) => code);
    await seen.first;
    await cluster.killServer('broker-a');
    await cluster.startServer('broker-a');
    expect([await outcome, cluster.offsets('g', 't')[0].committed]).toEqual(['CONNECTION_FAILED', undefined]);
  });

  test('lists for 120 s a member whose heartbeat waited on a connection that closed, and cannot call it', async () => {
    await using cluster = await start();
    using gone = clientOf(cluster, 'broker-a');
    using operator = clientOf(cluster, 'broker-a');
    const seen = cluster.intercept(RequestCode.HEART_BEAT);
    cluster.freezeServer('broker-a');
    gone.heartbeat('gone').catch(() => undefined);
    await seen.first;
    gone.close();
    await until(() => cluster.connectionCount('broker-a') === 0);
    cluster.thawServer('broker-a');

    const fields = { consumerGroup: 'g', clientId: 'gone' };
    const { code, remark } = await operator.request(RequestCode.GET_CONSUMER_RUNNING_INFO, fields);
    expect({ code, remark }).toEqual({ code: ResponseCode.SYSTEM_ERROR, remark: expect.stringContaining('closed') });
    cluster.advanceTime(100_000);
    expect(cluster.members('g')).toEqual(['gone']);
    cluster.advanceTime(21_000);
    expect(cluster.members('g')).toEqual([]);
  });
});
