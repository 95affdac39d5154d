import { MemoryOffsetStore, MessageSelector } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';
import { RequestCode, until, useCluster, useOwnCluster } from '../../scripts/scenario';
import { OperatorRequests } from '../../test-broker/requests';
import { cli, consume } from './cli.fixture';

async function stage(cluster, queues = 2) {
  const [topic, group] = [await cluster.createTopic({ queues }), cluster.newGroup()];
  await cluster.publish(topic, ['a', 'b']);
  const why = async (...args) => (await cli(cluster, ['why', group, ...args, '--observe', '50ms', '--json'])).json()[0];
  /** Waits for a finding that passes `test`, and gives the codes and settings of all problems and of that finding. */
  const findings = (test, ...args) =>
    until(async () => {
      const all = (await why(...args)).findings;
      const shown = all.filter((it) => it.severity === 'problem' || test(it));
      return all.some(test) && shown.map(({ code, setting }) => `${code} ${setting ?? ''}`.trim());
    });
  const blames = (setting, ...args) => findings((it) => it.setting === setting, ...args);
  const start = async (listener, options) => {
    const consumer = await consume(cluster, group, topic, listener, options);
    await until(() => consumer.seen.length === 2);
    return consumer;
  };
  return { topic, group, why, findings, blames, start };
}

describe('settings of a topic or group', () => {
  const cluster = useCluster();
  const setTopic = (topic, settings) =>
    cluster.call('broker-a', RequestCode.UPDATE_AND_CREATE_TOPIC, {
      ...{ topic, defaultTopic: 'TBW102', topicFilterType: 'SINGLE_TAG', order: false, perm: 6 },
      ...settings,
    });

  test.concurrent('a write-only topic, in why and in the status', async () => {
    const { topic, group, blames } = await stage(cluster);
    await cluster.setQueues(topic, 2, 'broker-a', 2);
    await using consumer = await consume(cluster, group, topic);
    const problems = [{ code: 'ACCESS_DENIED', message: expect.stringContaining('is not readable') }];
    expect(consumer.status()).toMatchObject({ ready: false, problems });
    expect(await blames('perm')).toEqual(['ACCESS_DENIED perm']);
    expect((await cli(cluster, ['why', group, topic])).stdout).not.toMatch(/got no queue|ROCKETMQ_ACCESS_KEY/);
  });

  test.concurrent('fewer read queues than write queues, in why and in the status', async () => {
    const { topic, group, blames } = await stage(cluster);
    // A name server drops a change that reaches it together with another, so it is made until the route shows it.
    let attempts = 0;
    await until(async () => {
      await setTopic(topic, { readQueueNums: 1, writeQueueNums: 2, topicSysFlag: attempts++ % 2 });
      return (await cluster.queues(topic)).length === 1;
    });
    await using consumer = await consume(cluster, group, topic);
    expect(consumer.status().problems).toMatchObject([{ code: 'UNREAD_QUEUES' }]);
    await cluster.waitForIdle(group, topic);
    expect(await blames('readQueueNums')).toEqual(['UNREAD_QUEUES readQueueNums']);
  });

  test.concurrent('messages in a queue that was removed, and an offset past the end', async () => {
    const { topic, group, blames } = await stage(cluster);
    await cluster.setQueues(topic, 1);
    await cluster.commit(group, (await cluster.queues(topic))[0], 5);
    expect(await blames('readQueueNums')).toEqual(['NO_MEMBERS', 'UNREAD_QUEUES readQueueNums', 'OFFSET_PAST_END']);
  });

  test.concurrent.each([
    [{ consumeEnable: false }, 'ACCESS_DENIED', {}],
    [
      { consumeBroadcastEnable: false },
      'ACCESS_DENIED',
      { messageModel: 'BROADCASTING', offsetStore: new MemoryOffsetStore(), postSubscriptionWhenPull: false },
    ],
    [{ retryQueueNums: 0 }, 'RETRY_QUEUES_WRONG', {}],
    [{ retryQueueNums: 3 }, 'RETRY_QUEUES_WRONG', {}],
    [{ notifyConsumerIdsChangedEnable: false }, 'SLOW_REBALANCE', {}],
  ])('a group with %j', async (settings, code, options) => {
    const { topic, group, blames, start } = await stage(cluster);
    await using _ = await start(undefined, options);
    await cluster.waitForIdle(group, topic);
    await cluster.configureGroup(group, settings);
    const [setting] = Object.keys(settings);
    expect(await blames(setting)).toEqual([`${code} ${setting}`]);
  });

  test.concurrent('a retry topic that is not readable', async () => {
    const { topic, group, blames, start } = await stage(cluster);
    await using _ = await start();
    await cluster.waitForIdle(group, topic);
    await cluster.setQueues(`%RETRY%${group}`, 1, 'broker-a', 2);
    expect(await blames('perm')).toEqual(['ACCESS_DENIED perm']);
  });

  (cluster.version === '5.5.1' ? test.concurrent : test.skip)('a group that is forbidden one topic', async () => {
    const { topic, group, why, blames, start } = await stage(cluster);
    const unaffected = await start();
    await cluster.call('broker-a', OperatorRequests.forbidGroup.code, { group, topic, readable: false });
    await cluster.publish(topic, ['c']);
    await cluster.waitForIdle(group, topic);
    const report = await why().finally(() => unaffected.shutdown());
    expect(report).toMatchObject({ healthy: true, findings: [{ setting: 'forbiddenTable' }, { code: 'SUMMARY' }] });

    await using refused = await consume(cluster, group, topic, undefined, { postSubscriptionWhenPull: false });
    await until(() => refused.status().problems.some(({ code }) => code === 'ACCESS_DENIED'));
    expect(await blames('forbiddenTable')).toEqual(['ACCESS_DENIED forbiddenTable']);
  });

  test.concurrent('a group that has caught up in its own offset store is healthy', async () => {
    const { group, why, start } = await stage(cluster);
    await using _ = await start(undefined, { offsetStore: new MemoryOffsetStore() });
    await until(async () => (await cli(cluster, ['lag', group, '--json'])).json()[0].lag === 0);
    expect(await why()).toMatchObject({ healthy: true, findings: [{ code: 'SUMMARY' }] });
  });

  test.concurrent('a member that finishes a long job before it leaves is healthy', async () => {
    const { findings, start } = await stage(cluster);
    let finish;
    const job = new Promise((resolve) => (finish = resolve));
    const consumer = await start(() => job, { drainTimeoutMs: 60_000 });
    const stopped = consumer.shutdown();
    const found = await findings(({ code }) => code === 'HANDING_OVER').finally(finish);
    await stopped;
    expect(found).toEqual(['HANDING_OVER']);
  });
});

describe('settings of a broker', () => {
  const cluster = useOwnCluster();
  const configure = (line) => cluster.call('broker-a', OperatorRequests.updateBrokerConfig.code, {}, Buffer.from(line));

  async function whileSet(setting, value, usual, work) {
    await configure(`${setting}=${value}`);
    await work().finally(() => configure(`${setting}=${usual}`));
  }

  test.each([
    ['enablePropertyFilter', false, true, 'SELECTOR_REFUSED'],
    ['notifyConsumerIdsChangedEnable', false, true, 'SLOW_REBALANCE'],
    // The mock refuses to change the settings whose effects it does not have.
    ...(cluster.kind === 'real' && cluster.version === '5.5.1'
      ? [
          ['timerStopEnqueue', true, false, 'TIMERS_STOPPED'],
          ['coldDataFlowControlEnable', true, false, 'FLOW_CONTROLLED'],
        ]
      : []),
    ['brokerPermission', 4, 6, 'NOT_WRITABLE'],
    ['brokerPermission', 2, 6, 'ACCESS_DENIED'],
  ])('%s=%s', async (setting, value, usual, code) => {
    const { topic, group, blames, start } = await stage(cluster);
    await using _ = await start(undefined, { selector: MessageSelector.bySql('missing IS NULL') });
    await cluster.waitForIdle(group, topic);
    await whileSet(setting, value, usual, async () => expect(await blames(setting)).toEqual([`${code} ${setting}`]));
  });

  test('a group that the broker will not create', async () => {
    const { topic, blames } = await stage(cluster);
    const setting = 'autoCreateSubscriptionGroup';
    await whileSet(setting, false, true, async () =>
      expect(await blames(setting, topic)).toEqual(['NO_MEMBERS', `GROUP_NOT_FOUND ${setting}`]),
    );
  });

  test('find says when a broker keeps no index', async () => {
    const { topic } = await stage(cluster);
    await whileSet('messageIndexEnable', false, true, async () =>
      expect((await cli(cluster, ['find', topic, '-k', 'k'])).stderr).toContain('messageIndexEnable=false'),
    );
  });
});

test('messages that expired before they were consumed, and a broker with no master', async () => {
  await using mock = await MockCluster.start({ brokers: 2, slaves: true, topics: { orders: 1 }, retentionMs: 60_000 });
  const publish = () => mock.publish([{ topic: 'orders', body: 'a', brokerName: 'broker-a' }]);
  publish();
  const consumer = await consume(mock, 'billing', 'orders');
  await until(() => consumer.seen.length === 1);
  await consumer.shutdown();
  publish();
  await mock.advanceTime(3_600_000);
  await mock.stopServer('broker-b');
  const { stdout } = await cli(mock, ['why', 'billing']);
  expect(stdout).toMatch(/NO_MASTER: The broker "broker-b"[^]*MESSAGES_EXPIRED: The broker deleted 1 message /);
});
