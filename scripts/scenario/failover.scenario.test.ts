import { parseBody } from '../../packages/protocol/json';
import { within } from '../../packages/support/time';
import { pullFields, RawClient, sendFields } from '../../test-broker/raw-client.fixture';
import { RequestCode, ResponseCode, until, useOwnCluster } from '.';

const cluster = useOwnCluster({ failover: true });
const bodiesOf = async (topic) => (await cluster.messages(topic)).map(({ body }) => String(body));

test('a frozen server answers nothing until it is thawed', async () => {
  const [queue] = await cluster.queues(await cluster.createTopic({ queues: 1 }));
  const master = await cluster.masterOf('broker-a');
  cluster.freezeServer(master);
  const answer = cluster.maxOffset(queue);
  const answeredWhileFrozen = await within(300, answer);
  cluster.thawServer(master);
  expect({ answeredWhileFrozen, offset: await answer }).toEqual({ answeredWhileFrozen: false, offset: 0 });
});

test('a switch promotes a slave in place, without the locks, and the old master takes no more messages', async () => {
  const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
  const [{ messageQueue }] = await cluster.publish(topic, ['before']);
  const [{ commitLogOffset }] = await cluster.messages(topic);
  const old = await cluster.masterOf('broker-a');
  const lock = async (clientId) => {
    const body = { consumerGroup: group, clientId, mqSet: [messageQueue] };
    return parseBody((await cluster.call('broker-a', RequestCode.LOCK_BATCH_MQ, {}, body)).body).lockOKMQSet.length > 0;
  };
  expect([await lock('one'), await lock('two')]).toEqual([true, false]);
  const member = new RawClient({ addressOf: () => cluster.addressOf(old) });
  try {
    await member.heartbeat('one', group, [{ topic }]);

    const master = await cluster.switchMaster('broker-a');
    expect(master).not.toBe(old);
    expect(await cluster.masterOf('broker-a')).toBe(master);
    expect(await cluster.members(group, old)).toEqual(['one']);
    expect(await cluster.members(group)).toEqual([]);
    expect(await lock('two')).toBe(true);
  } finally {
    member.close();
  }

  const route = () => cluster.call('namesrv', RequestCode.GET_ROUTEINFO_BY_TOPIC, { topic });
  await until(async () => String((await route()).body).includes(cluster.addressOf(old)), `${old} to be a slave`);
  const codeOf = async (code, ext, body?) => (await cluster.request(old, code, ext, body)).code;
  const back = { offset: String(commitLogOffset), group, delayLevel: 1, originTopic: topic };
  const { SUCCESS, SYSTEM_BUSY, SYSTEM_ERROR, SERVICE_NOT_AVAILABLE } = ResponseCode;
  expect({
    pull: await codeOf(RequestCode.PULL_MESSAGE, pullFields({ consumerGroup: group, topic })),
    send: await codeOf(RequestCode.SEND_MESSAGE, sendFields({ topic }), Buffer.from('refused')),
    sendBack: await codeOf(RequestCode.CONSUMER_SEND_MSG_BACK, back),
  }).toEqual(
    cluster.version === '4.9.7'
      ? { pull: SUCCESS, send: SERVICE_NOT_AVAILABLE, sendBack: SYSTEM_ERROR }
      : { pull: SYSTEM_BUSY, send: SYSTEM_BUSY, sendBack: SYSTEM_BUSY },
  );
  await cluster.publish(topic, ['after']);
  expect(await bodiesOf(topic)).toEqual(['before', 'after']);
});

test('a killed master is replaced by a slave that has its messages', async () => {
  const topic = await cluster.createTopic({ queues: 1 });
  await cluster.publish(topic, ['before']);
  const old = await cluster.masterOf('broker-a');
  await cluster.killServer(old);
  expect(await cluster.masterOf('broker-a')).not.toBe(old);
  await cluster.publish(topic, ['after']);
  expect(await bodiesOf(topic)).toEqual(['before', 'after']);
}, 120_000);
