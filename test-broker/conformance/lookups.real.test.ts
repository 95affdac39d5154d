import { parseBody } from '../../packages/protocol/json';
import { decodeRecords } from '../../packages/protocol/record';
import { RequestCode as Code, until, useCluster } from '../../scripts/scenario';
import { OperatorRequests } from '../requests';
import { compare, useMock, without } from './pair.fixture';

const real = useCluster();
const mock = useMock({ brokers: 2 });
const same = (name, script) => test.concurrent(name, () => compare(real, mock, script));

same('searches by key and by offset', async (side) => {
  const { topic, cluster } = side;
  const seen = ({ code, body }) => ({ code, bodies: decodeRecords(body).map((record) => String(record.body)) });
  const query = async (key, fields) => {
    const window = { maxNum: 100, beginTimestamp: 0, endTimestamp: Number.MAX_SAFE_INTEGER };
    return seen(await cluster.request('broker-a', Code.QUERY_MESSAGE, { topic, key, ...window, ...fields }));
  };
  const many = Array.from({ length: 70 }, (_, index) => ({ body: `m${index}`, keys: ['many'] }));
  await side.publish([{ body: 'a', keys: ['Aa', 'x'] }, { body: 'b', keys: ['BB'] }, ...many]);
  await until(async () => (await query('ID71')).code === 0);
  for (const key of ['x', 'X', 'Aa', 'ID1', 'many']) side.note(key, await query(key));
  side.note('fewer', await query('many', { maxNum: 2 }));
  side.note('too early', await query('x', { endTimestamp: 1000 }));
  side.note('unknown topic', await query('x', { topic: `${topic}-no` }));
  const [{ commitLogOffset }] = await cluster.messages(topic);
  for (const [label, offset] of Object.entries({ stored: commitLogOffset.toString(), 'past the end': 2 ** 50 }))
    side.note(label, seen(await cluster.request('broker-a', Code.VIEW_MESSAGE_BY_ID, { offset })));
});

same("a topic's settings, queues and groups, and its deletion", async (side) => {
  const { topic, group, cluster } = side;
  await side.publish(['a', 'b']);
  const settings = async () => {
    const { perm, readQueueNums, writeQueueNums } =
      parseBody((await cluster.call('broker-a', Code.GET_ALL_TOPIC_CONFIG)).body).topicConfigTable[topic] ?? {};
    return { perm, readQueueNums, writeQueueNums };
  };
  side.note('settings', await settings());
  await side.ask(
    'queues',
    Code.GET_TOPIC_STATS_INFO,
    { topic },
    undefined,
    without(/^(lastUpdateTimestamp|topicPutTps)$/),
  );
  await side.ask('no groups', Code.QUERY_TOPIC_CONSUME_BY_WHO, { topic });
  await side.join('member');
  await cluster.commit(`${group}-stopped`, { topic, brokerName: 'broker-a', queueId: 0 }, 1);
  await side.ask('groups', Code.QUERY_TOPIC_CONSUME_BY_WHO, { topic });
  await cluster.deleteTopic(topic);
  side.note('no settings', await settings());
  await side.ask('no queues', Code.GET_TOPIC_STATS_INFO, { topic });
  await side.ask('groups that are left', Code.QUERY_TOPIC_CONSUME_BY_WHO, { topic });
});

same('a group that is forbidden one topic', async (side) => {
  const { topic, group, cluster } = side;
  await side.publish(['a']);
  await side.join('member');
  await side.ask('forbid', OperatorRequests.forbidGroup.code, { group, topic, readable: false });
  const { forbiddenTable } = parseBody((await cluster.call('broker-a', Code.GET_ALL_SUBSCRIPTIONGROUP_CONFIG)).body);
  side.note('table', forbiddenTable?.[group]);
  await side.pull('by the registered subscription', { sysFlag: 0 });
  await side.pull('with a subscription of its own');
});
