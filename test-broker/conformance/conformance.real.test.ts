import { encodeBatch } from '../../packages/protocol/batch';
import { parseBody, serializeBody } from '../../packages/protocol/json';
import { encodeProperties } from '../../packages/protocol/properties';
import { decodeRecords } from '../../packages/protocol/record';
import { javaHash } from '../../packages/protocol/selector';
import { sleep } from '../../packages/support/time';
import { RequestCode as Code, until, useCluster } from '../../scripts/scenario';
import { SELECTORS, SUBJECTS } from '../sql/cases.fixture';
import { compare, sorted, TO_NAME_SERVER, useMock, without } from './pair.fixture';

const real = useCluster();
const mock = useMock({ brokers: 2, mock: { delayLevelsMs: Array(18).fill(1000) } });
const same = (name, script) => test(name, () => compare(real, mock, script));

const many = (count, body = 'm') => Array(count).fill(body);
const topicFields = { defaultTopic: 'TBW102', readQueueNums: 1, writeQueueNums: 1, topicFilterType: 'SINGLE_TAG' };

same('routes and cluster information', async (side) => {
  const { topic, cluster } = side;
  const options = TO_NAME_SERVER;
  await side.ask('one broker', Code.GET_ROUTEINFO_BY_TOPIC, { topic }, undefined, options);
  await cluster.setQueues(topic, 3, 'broker-b');
  await side.ask('two brokers', Code.GET_ROUTEINFO_BY_TOPIC, { topic }, undefined, options);
  await side.ask('unknown', Code.GET_ROUTEINFO_BY_TOPIC, { topic: `${topic}-no` }, undefined, options);
  await side.ask('auto-create', Code.GET_ROUTEINFO_BY_TOPIC, { topic: 'TBW102' }, undefined, options);
  const info = await side.ask('cluster', Code.GET_BROKER_CLUSTER_INFO, {}, undefined, options);
  side.note('bare ids', String(info.body).includes('{0:"'));
  await side.ask('unknown to a broker', 9999);
  await side.ask('bad name', Code.UPDATE_AND_CREATE_TOPIC, { ...topicFields, topic: 'a b', perm: 6, order: false });
});

same('sends, and what they store', async (side) => {
  const { topic } = side;
  await side.send('plain', { flag: 7, properties: { TAGS: 't', KEYS: 'a b', WAIT: 'true', 名: '值' } });
  await side.send('flags', { sysFlag: 0x301, reconsumeTimes: 2 });
  const letters = { a: 'p', b: topic, c: 'TBW102', d: 4, e: 0, f: 0, g: 1, h: 3 };
  const compact = { ...letters, i: encodeProperties({ UNIQ_KEY: 'V2' }) };
  await side.ask('compact', Code.SEND_MESSAGE_V2, compact, Buffer.from('v2'));
  const entry = (id) => ({ flag: 1, body: Buffer.from(id), properties: encodeProperties({ UNIQ_KEY: id, TAGS: id }) });
  const batch = encodeBatch([entry('A'), entry('B')]);
  const header = { ...letters, m: true, i: encodeProperties({ WAIT: 'true', SHARED: 'yes' }) };
  await side.ask('batch', Code.SEND_BATCH_MESSAGE, header, batch);
  await side.ask('batch to retry', Code.SEND_BATCH_MESSAGE, { ...header, b: `%RETRY%${side.group}` }, batch);
  await side.reach(5);
  await side.pull('stored');
  await side.send('no such queue', { queueId: 2 });
  await side.send('bad name', { topic: 'a b' });
  await side.send('system topic', { topic: 'SCHEDULE_TOPIC_XXXX' });
  await side.send('largest body', { queueId: 1, body: Buffer.alloc(4 * 1024 * 1024 - 1000) });
  await side.send('body too large', { body: Buffer.alloc(4 * 1024 * 1024 + 1) });
  await side.send('properties too large', { properties: { big: 'x'.repeat(33_000) } });
  await side.send('no model', { topic: `${topic}-none`, defaultTopic: topic });
  await side.send('auto-created', { topic: `${topic}-new`, defaultTopicQueueNums: 3 });
  side.note('its queues', await until(async () => (await side.cluster.queues(`${topic}-new`)).length));
});

same('delay levels and timers', async (side) => {
  const options = without(/^queueOffset$/);
  await side.send('level', { properties: { DELAY: '2' } }, options);
  await side.send('level too high', { queueId: 1, properties: { DELAY: '99' } }, options);
  await Promise.all([side.reach(1), side.reach(1, side.topic, 1)]);
  await side.send('timer', { properties: { TIMER_DELAY_MS: '1500' } }, options);
  await side.reach(2);
  await side.send('past', { properties: { TIMER_DELIVER_MS: '1000' } }, options);
  await side.reach(3);
  await side.pull('due');
  await side.pull('due at the last level', { queueId: 1 });
  await side.send('too far', { properties: { TIMER_DELAY_SEC: String(4 * 86_400) } }, options);
});

same('pulls', async (side) => {
  const brief = { tidy: (seen) => ({ ...seen, body: seen.body?.map((record) => record.queueOffset) }) };
  await side.pull('empty');
  await side.pull('past an empty queue', { queueOffset: 3 });
  await side.publish([...many(40), ...many(5, 'x'.repeat(100_000)), 'y'.repeat(300_000), 'z']);
  await side.pull('capped at 32', { maxMsgNums: 100 }, brief);
  await side.pull('fewer', { queueOffset: 5, maxMsgNums: 3 }, brief);
  await side.pull('capped by bytes', { queueOffset: 38 }, brief);
  await side.pull('the first always goes', { queueOffset: 45 }, brief);
  await side.pull('at the end', { queueOffset: 47 });
  await side.pull('past the end', { queueOffset: 48, sysFlag: 6, suspendTimeoutMillis: 20_000 });
  await side.pull('before the start', { queueOffset: -1 });
  await side.pull('lite', { queueOffset: 46, sysFlag: 22 }, { code: Code.LITE_PULL_MESSAGE, ...brief });
  await side.pull('no such queue', { queueId: 2 });
  await side.pull('no such topic', { topic: `${side.topic}-no` });
  await side.pull('not registered', { sysFlag: 0 });
  await side.pull('long group', { consumerGroup: side.group.padEnd(121, 'g'), queueOffset: 47 });
  await side.pull('commits', { queueOffset: 47, sysFlag: 5, commitOffset: 9 });
  side.note('committed', await side.cluster.committed(side.group, side.topic));

  const held = side.pull('woken', { queueOffset: 47, sysFlag: 6, suspendTimeoutMillis: 15_000 }, brief);
  await sleep(100);
  await side.publish(['late']);
  await held;

  await side.ask(
    'disable',
    Code.UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
    {},
    { groupName: side.group, consumeEnable: false },
  );
  await side.pull('disabled group');
  await side.ask('write-only', Code.UPDATE_AND_CREATE_TOPIC, {
    ...topicFields,
    topic: side.topic,
    perm: 2,
    order: false,
  });
  await side.pull('unreadable', { consumerGroup: `${side.group}-2` });
});

same('tag filters', async (side) => {
  const tagged = (tags) => ({ body: 'm', tags });
  await side.publish([...['a', 'b', 'Aa', 'BB', '中文', undefined].map(tagged), ...many(1000), tagged('last')]);
  const brief = { tidy: (seen) => ({ ...seen, body: seen.body?.map((record) => record.properties.TAGS) }) };
  for (const subscription of ['a', ' a||b ', 'A', 'Aa', '中文', 'last', '', '||']) {
    await side.pull(`tags ${subscription}`, { subscription }, brief);
  }
  await side.pull('full', { subscription: 'a || 中文', maxMsgNums: 1 }, brief);
  await side.pull('wider scan', { subscription: 'last', maxMsgNums: 2000 }, brief);

  const member = await side.join('one', {
    subscriptions: [{ subString: 'b', codeSet: [javaHash('b')], subVersion: 5 }],
  });
  await side.pull('registered', { sysFlag: 0, subVersion: 5 }, brief);
  await side.pull('newer than registered', { sysFlag: 0, subVersion: 6 });
  await member.beat([{ subString: 'a', codeSet: [javaHash('a')], subVersion: 5 }]);
  await side.pull('same version is ignored', { sysFlag: 0, subVersion: 5 }, brief);
  await member.beat([{ topic: 'other' }]);
  await side.pull('deleted by omission', { sysFlag: 0 });
});

same('SQL92 selectors', async (side) => {
  await side.publish(SUBJECTS.map((properties) => ({ body: 'm', properties })));
  for (const [subString] of SELECTORS) {
    const subscriptionData = { topic: side.topic, subString, expressionType: 'SQL92' };
    const body = { clientId: 'c', group: side.group, subscriptionData };
    const check = await side.cluster.request('broker-a', Code.CHECK_CLIENT_CONFIG, {}, body);
    const fields = side.pullFields({ subscription: subString, expressionType: 'SQL92' });
    const reply = await side.cluster.request('broker-a', Code.PULL_MESSAGE, fields);
    side.note(subString, `${check.code} ${reply.code} ${decodeRecords(reply.body).map((r) => r.queueOffset)}`);
  }
});

same('offsets', async (side) => {
  const { topic, group: consumerGroup } = side;
  const at = { consumerGroup, topic, queueId: 0 };
  const query = async (label, fields = {}) => {
    await side.ask(label, Code.QUERY_CONSUMER_OFFSET, { ...at, ...fields });
    await side.ask(`${label}, strictly`, Code.QUERY_CONSUMER_OFFSET, { ...at, ...fields, setZeroIfNotFound: false });
  };
  const stats = async (label, fields = {}) => {
    const tidy = ({ code, body }) => ({
      code,
      rows: Object.values(body?.offsetTable ?? {}).map(({ key, item }) => [
        ...[key, item.brokerOffset, item.consumerOffset, item.lastTimestamp > 0],
      ]),
    });
    await side.ask(label, Code.GET_CONSUME_STATS, { consumerGroup, ...fields }, undefined, { tidy });
  };
  await query('empty queue');
  await query('no such topic', { topic: `${topic}-no` });
  await side.publish(many(3));
  await query('young queue');
  await stats('no offsets');
  await stats('no offsets, by topic', { topic });
  await side.ask('unknown group', Code.UPDATE_CONSUMER_OFFSET, { ...at, commitOffset: 1 });
  await side.pull('creates the group', { queueOffset: 3 });
  await side.ask('unknown topic', Code.UPDATE_CONSUMER_OFFSET, { ...at, topic: `${topic}-no`, commitOffset: 1 });
  for (const commitOffset of [99, 0, 2]) {
    await side.ask(`commit ${commitOffset}`, Code.UPDATE_CONSUMER_OFFSET, { ...at, commitOffset });
    await query(`after ${commitOffset}`);
  }
  await stats('with offsets');
  await side.join('elsewhere', { subscriptions: [{ topic: 'other' }] });
  await stats('not subscribed');
  await stats('not subscribed, by topic', { topic });
  for (const code of [Code.GET_MIN_OFFSET, Code.GET_MAX_OFFSET]) {
    await side.ask('bound', code, { topic, queueId: 0 });
    await side.ask('bound of no queue', code, { topic: `${topic}-no`, queueId: 5 });
  }
});

same('searches by time', async (side) => {
  const { topic } = side;
  await side.ask('empty', Code.SEARCH_OFFSET_BY_TIMESTAMP, { topic, queueId: 0, timestamp: 5 });
  for (const body of 'abc') await side.publish([body]).then(() => sleep(20));
  const [a, b, c] = (await side.cluster.messages(topic)).map(({ storeTimestamp }) => storeTimestamp);
  const times = { zero: 0, before: a - 1, first: a, justAfter: a + 1, justBefore: b - 1, b, c, after: c + 1 };
  for (const [label, timestamp] of Object.entries(times)) {
    for (const boundaryType of [undefined, 'UPPER']) {
      const fields = { topic, queueId: 0, timestamp, boundaryType };
      await side.ask(`${label} ${boundaryType}`, Code.SEARCH_OFFSET_BY_TIMESTAMP, fields);
    }
  }
});

same('members and their notices', async (side) => {
  const { group: consumerGroup, cluster } = side;
  const list = async (label) => {
    await side.ask(label, Code.GET_CONSUMER_LIST_BY_GROUP, { consumerGroup });
    await side.ask(label, Code.GET_CONSUMER_CONNECTION_LIST, { consumerGroup }, undefined, {
      tidy: (seen) => sorted(without(/^(clientAddr|filterClassSource)$/).tidy(seen)),
    });
  };
  const notices = async (member, count) => {
    await until(() => member.heard.length >= count, `${count} notices`);
    const { code, flag, ext } = member.heard[count - 1];
    side.note('notice', { code, flag, group: ext.consumerGroup });
  };
  await list('nobody');
  const one = await side.join('one');
  await notices(one, 1);
  side.note('retry queues', await until(async () => (await cluster.queues(`%RETRY%${consumerGroup}`)).length));
  const two = await side.join('two');
  const twin = await side.join('two');
  await notices(one, 3);
  await list('an id on two connections');
  await twin.request(Code.UNREGISTER_CLIENT, { clientID: 'two', consumerGroup });
  await notices(one, 4);
  two.close();
  await notices(one, 5);
  await list('after leaving and closing');
  await one.beat([{ subVersion: 2 }]);
  await one.beat([{}, { topic: 'another' }]);
  await notices(one, 6);
  await list('a new topic');
  side.note('notices in all', one.heard.length);
});

same('locks', async (side) => {
  const queue = (queueId) => ({ topic: side.topic, brokerName: 'broker-a', queueId });
  const ask = (label, code, clientId, ids, consumerGroup = `%RETRY%${side.group}`) =>
    side.ask(label, code, {}, { consumerGroup, clientId, mqSet: ids.map(queue) });
  await ask('first', Code.LOCK_BATCH_MQ, 'a', [0, 77]);
  await ask('partly taken', Code.LOCK_BATCH_MQ, 'b', [0, 1]);
  await ask('another group', Code.LOCK_BATCH_MQ, 'b', [0], side.group);
  await ask('not the owner', Code.UNLOCK_BATCH_MQ, 'b', [0]);
  await ask('still taken', Code.LOCK_BATCH_MQ, 'b', [0]);
  await ask('renewed', Code.LOCK_BATCH_MQ, 'a', [0, 1]);
  await ask('in the name of the owner', Code.UNLOCK_BATCH_MQ, 'a', [0, 1]);
  await ask('freed', Code.LOCK_BATCH_MQ, 'b', [0, 77]);
});

same('send-backs', async (side) => {
  const { topic, group, cluster } = side;
  const [retry, dead] = [`%RETRY%${group}`, `%DLQ%${group}`];
  const back = (label, { commitLogOffset }, fields = {}) =>
    side.ask(label, Code.CONSUMER_SEND_MSG_BACK, {
      ...{ offset: String(commitLogOffset), group, delayLevel: 0, originTopic: topic, maxReconsumeTimes: 1 },
      ...fields,
    });
  await side.publish([{ body: 'a', tags: 't', keys: 'k', flag: 5 }]);
  const [original] = await cluster.messages(topic);
  await back('no such record', { commitLogOffset: 2n ** 60n });
  await back('first failure', original);
  await side.reach(1, retry);
  const [retried] = decodeRecords((await side.pull('retry', { topic: retry })).body);
  await back('past the limit', retried);
  await back('straight to the dead letters', original, { delayLevel: -1 });
  await back('limit -1', original, { maxReconsumeTimes: -1 });
  await side.reach(3, dead);
  await side.pull('dead letters', { topic: dead });
  await back('no origin', original, { delayLevel: -1, originTopic: undefined });
  await side.ask(
    'no retry queues',
    Code.UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
    {},
    { groupName: group, retryQueueNums: 0 },
  );
  await back('dropped', original, { delayLevel: -1 });
});

same('sends to a retry topic', async (side) => {
  const { topic, group } = side;
  const [retry, dead] = [`%RETRY%${group}`, `%DLQ%${group}`];
  await side.join('one');
  const send = (body, fields) => side.send(body, { topic: retry, body, maxReconsumeTimes: 2, ...fields });
  await send('below', { reconsumeTimes: 1 });
  await send('at', { reconsumeTimes: 2 });
  await send('above the default', { reconsumeTimes: 17, maxReconsumeTimes: undefined });
  const mqSet = [{ topic, brokerName: 'broker-a', queueId: 0 }];
  await side.ask('lock', Code.LOCK_BATCH_MQ, {}, { consumerGroup: group, clientId: 'one', mqSet });
  await send('while locked', { reconsumeTimes: 0 });
  const delayed = { topic: retry, maxReconsumeTimes: 2, reconsumeTimes: 3, properties: { DELAY: '3' } };
  await side.send('above, with a delay', delayed, without(/^queueOffset$/));
  await Promise.all([side.reach(2, retry), side.reach(3, dead)]);
  await side.pull('retries', { topic: retry });
  await side.pull('dead letters', { topic: dead });
});

same('resets', async (side) => {
  const { topic, group, cluster } = side;
  const reset = (label, fields = {}) =>
    side.ask(label, Code.INVOKE_BROKER_TO_RESET_OFFSET, { topic, group, timestamp: 0, isForce: true, ...fields });
  await side.publish(many(3));
  await reset('unknown group');
  for (const queue of await cluster.queues(topic)) await cluster.commit(group, queue, queue.queueId === 0 ? 2 : 0);
  await reset('unknown topic', { topic: `${topic}-no` });
  await reset('offline');
  side.note('committed', await cluster.committed(group, topic));
  const at = { consumerGroup: group, topic, queueId: 0 };
  await side.ask('commit', Code.UPDATE_CONSUMER_OFFSET, { ...at, commitOffset: 1 });
  side.note('committed', await cluster.committed(group, topic));
  await side.pull('first pull', { queueOffset: 3 });
  await side.pull('second pull', { queueOffset: 3 });

  const member = await side.join('one');
  await reset('to the end', { timestamp: -1 });
  await reset('not forced', { timestamp: -1, isForce: false });
  await reset('one queue', { queueId: 0, offset: 1 });
  await member.request(Code.GET_MAX_OFFSET, at);
  const told = member.heard.filter(({ code }) => code === Code.RESET_CONSUMER_CLIENT_OFFSET);
  side.note('told', sorted(told.map(({ ext, flag, body }) => ({ ext, flag, body: parseBody(body) }))));
  side.note('committed', await cluster.committed(group, topic));
});

same('questions that a broker passes on to members', async (side) => {
  const { topic, group } = side;
  const running = { consumerGroup: group, clientId: 'one', jstackEnable: false };
  await side.ask('offline', Code.GET_CONSUMER_RUNNING_INFO, running);
  await side.ask('offline', 223, { topic, group });
  const messageQueueTable = new Map([[{ topic, brokerName: 'broker-a', queueId: 0 }, 7]]);
  const bodies = { 307: { properties: { a: 'b' } }, 221: { messageQueueTable } };
  const answer = ({ code }) => bodies[code] && { code: 0, body: serializeBody(bodies[code]) };
  await side.join('one', { answer, messageModel: 'BROADCASTING' });
  await side.ask('running info', Code.GET_CONSUMER_RUNNING_INFO, running);
  await side.ask('no such member', Code.GET_CONSUMER_RUNNING_INFO, { ...running, clientId: 'two' });
  await side.ask('offsets', 223, { topic, group });
});
