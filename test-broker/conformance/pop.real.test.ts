import { encodeHandle, encodeOffsetBits } from '../../packages/protocol/checkpoint';
import { readFields } from '../../packages/protocol/fields';
import { parseBody } from '../../packages/protocol/json';
import { splitPopReply } from '../../packages/protocol/pop-reply';
import { PopRequests } from '../../packages/protocol/pop-requests';
import { sleep } from '../../packages/support/time';
import { RequestCode as Code, until, useCluster } from '../../scripts/scenario';
import { compare, records, type Side, useMock, without } from './pair.fixture';

const real = useCluster();
const mock = useMock({ brokers: 2 });
const isV5 = real.version === '5.5.1';
const same = (name, script) => (isV5 ? test.concurrent : test.skip)(name, () => compare(real, mock, script));

const LONG = 600_000;
const where = ({ group, topic }: Side) => ({ consumerGroup: group, topic, queueId: 0, pollTime: 0, bornTime: 0 });

/** Pops, and notes all of the reply but its times. Gives the first queue's part, with a way to make its handles. */
async function pop(side: Side, label, fields = {}) {
  const ext = { ...where(side), maxMsgNums: 32, invisibleTime: LONG, initMode: 0, ...fields };
  const reply = await side.cluster.request('broker-a', Code.POP_MESSAGE, ext);
  const { popTime, reviveQid, ...rest } = reply.ext;
  const body = records(reply.body);
  for (const { properties } of body) for (const name of ['POP_CK', '1ST_POP_TIME']) properties[name] &&= 'set';
  const filled = Object.entries(rest).filter(([, value]) => value !== '' && [0, 210].includes(reply.code));
  const seen = { code: reply.code, ext: Object.fromEntries(filled), orderly: reviveQid === '999', body };
  if (label) side.note(label, seen);
  if (reply.code !== 0) return undefined;
  const [part] = splitPopReply(readFields(PopRequests.pop.reply, reply.ext), reply.body);
  return { ...part, seen, popTime };
}

function batchAck(side: Side, label, { checkpoint: c }, offsets, wrong = {}) {
  const place = { c: side.group, t: side.topic, r: String(c.retryKind), q: c.queueId, so: c.startOffset };
  const entry = {
    ...place,
    rq: c.reviveQid,
    pt: c.popTime,
    it: c.invisibleTime,
    b: encodeOffsetBits(c.startOffset, offsets),
  };
  return side.ask(label, Code.BATCH_ACK_MESSAGE, {}, { brokerName: 'broker-a', acks: [{ ...entry, ...wrong }] });
}

function single(side: Side, label, code, { checkpoint }, offset, fields = {}) {
  const ext = { ...where(side), offset, extraInfo: encodeHandle(checkpoint, 'broker-a', offset), ...fields };
  return side.ask(label, code, ext, undefined, without(/^(popTime|reviveQid|invisibleTime)$/));
}

async function change(side: Side, label, part, offset, fields) {
  const { ext } = await single(side, label, Code.CHANGE_MESSAGE_INVISIBLETIME, part, offset, fields);
  const changed = readFields(PopRequests.changeInvisibleTime.reply, ext);
  return { checkpoint: { ...part.checkpoint, ...changed, startOffset: offset } };
}

(isV5 ? test.skip : test)('4.9 has none of the POP requests', () =>
  compare(real, mock, async (side) => {
    for (const [name, { code }] of Object.entries(PopRequests)) await side.ask(name, code, where(side));
  }),
);

same('pops, filters and refusals', async (side) => {
  await pop(side, 'empty');
  await side.publish(['a', 'b', 'c', { body: 'd', tags: 'Aa' }, 'e', { body: 'f', tags: 'BB' }, 'g']);
  await pop(side, 'two', { maxMsgNums: 2 });
  await pop(side, 'none', { maxMsgNums: 0 });
  await pop(side, 'by the hash of a tag', { exp: 'Aa', expType: 'TAG', queueId: -1 });
  await pop(side, 'the skipped are gone');
  await until(
    async () => (await side.cluster.committed(side.group, side.topic))[0] === 7,
    'the offset of the last pop',
  );
  await side.publish([1, 9].map((n) => ({ body: 'm', properties: { n: String(n) } })));
  await pop(side, 'by SQL92', { exp: 'n > 5', expType: 'SQL92' });
  await pop(side, 'bad SQL92', { exp: 'n >', expType: 'SQL92' });
  await pop(side, 'too many', { maxMsgNums: 33 });
  await pop(side, 'no such queue', { queueId: 2 });
  await pop(side, 'no such topic', { topic: `${side.topic}-no` });
  await side.cluster.resetOffset(side.group, side.topic, 'begin');
  await pop(side, 'after a reset', { maxMsgNums: 1 });
  await side.cluster.configureGroup(side.group, { consumeEnable: false });
  await pop(side, 'disabled group');
});

same('notifications and held pops', async (side) => {
  const notify = (label, fields = {}) => side.ask(label, Code.NOTIFICATION, { ...where(side), queueId: -1, ...fields });
  await notify('nothing');
  await notify('runs out', { pollTime: 200 });
  await side.ask(
    'no topic',
    Code.NOTIFICATION,
    { ...where(side), topic: 'no-such-topic' },
    undefined,
    without(/^ext$/),
  );
  await Promise.all([notify('woken', { pollTime: 15_000 }), sleep(500).then(() => side.publish(['a']))]);
  await notify('it took nothing');
  await pop(side, 'taken');
  await notify('nothing left');
  await Promise.all([pop(side, 'held', { pollTime: 15_000 }), sleep(500).then(() => side.publish(['b']))]);
});

same('which acks and changes of the invisible time bring a message back', async (side) => {
  const retryTopic = `%RETRY%${side.group}_${side.topic}`;
  const bodies = ['batch', 'single', 'wrong ack', 'hidden', 'changed and acked', 'changed after its ack', 'released'];
  await side.publish([...bodies, { body: 'left', tags: 't', properties: { ORIGIN_GROUP: 'another' } }]);
  const part = await pop(side, 'first', { invisibleTime: 3000 });
  await batchAck(side, 'batch', part, [0, 5]);
  await single(side, 'single', Code.ACK_MESSAGE, part, 1);
  await batchAck(side, 'wrong', part, [2], { pt: 1 });
  await change(side, 'longer', part, 3, { invisibleTime: LONG });
  await batchAck(side, 'the new handle', await change(side, 'shorter', part, 4, { invisibleTime: 2500 }), [4]);
  await change(side, 'too late', part, 5, { invisibleTime: 0 });
  await change(side, 'uncounted', part, 6, { invisibleTime: 0, suspend: true });
  await side.ask('empty batch', Code.BATCH_ACK_MESSAGE, {}, { brokerName: 'broker-a', acks: [] });
  for (const code of [Code.ACK_MESSAGE, Code.CHANGE_MESSAGE_INVISIBLETIME]) {
    await single(side, 'past the end', code, part, 99, { invisibleTime: 1 });
    await single(side, 'no such queue', code, part, 0, { invisibleTime: 1, queueId: 5 });
    await single(side, 'no such topic', code, part, 0, { invisibleTime: 1, topic: `${side.topic}-no` });
  }
  await side.reach(4, retryTopic);
  const retries = await pop(side, undefined);
  const { ext, body } = retries.seen;
  side.note('header', ext);
  side.note(
    'back',
    body.map((record) => ({ ...record, queueOffset: 0 })).sort((a, b) => a.body.localeCompare(b.body)),
  );
  await change(side, 'a retry', retries, 0, { invisibleTime: 0, topic: retryTopic });
  await side.reach(5, retryTopic);
  side.note('once more', (await pop(side, undefined)).offsets);
});

same('orderly pops', async (side) => {
  const ordered = (label, attemptId, fields = {}) =>
    pop(side, label, { order: true, attemptId, maxMsgNums: 3, ...fields });
  const committed = async () => side.note('committed', await side.cluster.committed(side.group, side.topic));
  await side.publish([...'abcde']);
  const first = await ordered('first', 'one');
  await ordered('blocked', 'two');
  await side.ask('no notice while blocked', Code.NOTIFICATION, { ...where(side), order: true });
  await sleep(5);
  const again = await ordered('the same attempt', 'one');
  await batchAck(side, 'a handle that was replaced', first, [0]);
  await committed();
  await batchAck(side, 'with a gap', again, [0, 2]);
  await committed();
  await change(side, 'released', again, 1, { invisibleTime: 0, suspend: true });
  const rest = await ordered('from the gap, counted', 'three');
  const renewed = await change(side, 'renewed', rest, 1, { invisibleTime: LONG });
  side.note('keeps its pop time', String(renewed.checkpoint.popTime) === rest.popTime);
  await batchAck(side, 'all', rest, rest.offsets);
  await committed();
  await ordered('next', 'four');
});

same('assignments and modes', async (side) => {
  const { topic, group: consumerGroup } = side;
  const assigned = (label, clientId, fields = {}) => {
    const body = { topic, consumerGroup, clientId, strategyName: 'AVG', messageModel: 'CLUSTERING', ...fields };
    return side.ask(label, Code.QUERY_ASSIGNMENT, {}, body);
  };
  const setMode = (label, fields) =>
    side.ask(label, Code.SET_MESSAGE_REQUEST_MODE, {}, { topic, consumerGroup, mode: 'POP', ...fields });
  await side.cluster.setQueues(topic, 5, 'broker-b');
  await assigned('before a heartbeat', 'a');
  for (const id of 'abc') await side.join(id);
  await until(async () => {
    const body = { topic, consumerGroup, clientId: 'a', strategyName: 'AVG', messageModel: 'BROADCASTING' };
    const reply = await side.cluster.request('broker-a', Code.QUERY_ASSIGNMENT, {}, body);
    return parseBody(reply.body).messageQueueAssignments.length === 7;
  }, 'the broker to know the route');
  for (const id of 'acx') await assigned(`pull for ${id}`, id);
  await assigned('by circle', 'b', { strategyName: 'AVG_BY_CIRCLE' });
  await assigned('unknown strategy', 'b', { strategyName: 'CONSISTENT_HASH' });
  await setMode('to POP', { popShareQueueNum: 0 });
  await assigned('any queue', 'a');
  await setMode('shared with one', { popShareQueueNum: 1 });
  await assigned('its own and the next', 'c');
  await setMode('a retry topic', { topic: `%RETRY%${consumerGroup}` });
  await setMode('no such topic', { topic: `${topic}-no` });
});
