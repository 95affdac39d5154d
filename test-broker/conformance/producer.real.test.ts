import { decodeProperties } from '../../packages/protocol/properties';
import { decodeRecallHandle, encodeRecallHandle } from '../../packages/protocol/recall-handle';
import { decodeRecords } from '../../packages/protocol/record';
import { RequestCode as Code, until, useCluster } from '../../scripts/scenario';
import { RawClient, sendFields } from '../raw-client.fixture';
import { compare, useMock, without } from './pair.fixture';

const real = useCluster();
const mock = useMock({ brokers: 2, mock: { transactionTimeOutMs: 1000, transactionCheckIntervalMs: 500 } });
const same = (name, script) => test.concurrent(name, () => compare(real, mock, script));
/** Other tests store halves, replies and timed messages in the same queues. */
const SHARED_QUEUE = without(/^queueOffset$/);
const [COMMIT, ROLLBACK] = [8, 12];

async function producerOn(side, clientID, groupName, answer = undefined) {
  const client = new RawClient(side.cluster, answer);
  const beat = () => client.request(Code.HEART_BEAT, {}, { clientID, producerDataSet: [{ groupName }] });
  const leave = (id) => client.request(Code.UNREGISTER_CLIENT, { clientID: id, producerGroup: groupName });
  await beat();
  return Object.assign(client, { beat, leave, [Symbol.dispose]: () => client.close() });
}

async function sendHalf(side, body) {
  const properties = { TRAN_MSG: 'true', PGROUP: side.group, UNIQ_KEY: body };
  const fields = { body, sysFlag: 4, flag: 5, properties, bornTimestamp: Date.now() };
  const { ext } = await side.send(body, fields, SHARED_QUEUE);
  return { tranStateTableOffset: ext.queueOffset, commitLogOffset: String(BigInt(`0x${ext.msgId.slice(-16)}`)) };
}

function end(side, label, half, commitOrRollback, fields = {}) {
  const { tranStateTableOffset, commitLogOffset } = half;
  const ext = { producerGroup: side.group, topic: side.topic, msgId: 'ID', tranStateTableOffset, commitLogOffset };
  return side.ask(label, Code.END_TRANSACTION, { ...ext, commitOrRollback, ...fields });
}

same('transactions that their sender ends', async (side) => {
  const [first, second] = [await sendHalf(side, 'first'), await sendHalf(side, 'second')];
  await side.pull('hidden');
  await end(side, 'wrong group', first, COMMIT, { producerGroup: 'other' });
  await end(side, 'wrong offset', { ...first, tranStateTableOffset: 2 ** 40 }, COMMIT);
  await end(side, 'commit', first, COMMIT);
  await end(side, 'commit again', first, COMMIT);
  await end(side, 'rollback', second, ROLLBACK);
  await end(side, 'commit after rollback', second, COMMIT);
  await side.reach(3);
  await side.pull('delivered');
});

same('transactions that are checked', async (side) => {
  using producer = await producerOn(side, side.group, side.group);
  const half = await sendHalf(side, 'open');
  await until(() => producer.heard.length >= 2);
  const latest = producer.heard.at(-1);
  await end(side, 'commit', latest.ext, COMMIT, { fromTransactionCheck: true });
  for (const { code, flag, ext, body } of producer.heard.slice(0, 2)) {
    const [record] = decodeRecords(body);
    const { commitLogOffset, tranStateTableOffset, offsetMsgId, ...rest } = ext;
    side.note('check', { code, flag, ...rest, idLength: offsetMsgId.length });
    side.note(
      'new copy',
      commitLogOffset !== half.commitLogOffset && +tranStateTableOffset > +half.tranStateTableOffset,
    );
    const { topic, queueId, sysFlag } = record;
    side.note('record', { topic, queueId, sysFlag, flag: record.flag, ...decodeProperties(record.properties) });
  }
  await side.reach(1);
  await side.pull('delivered', {}, without(/^TRANSACTION_CHECK_TIMES$/));
});

same('replies, and when a broker finds their requester', async (side) => {
  const id = side.group;
  const properties = { MSG_TYPE: 'reply', CORRELATION_ID: 'c', REPLY_TO_CLIENT: id, TTL: '3000', UNIQ_KEY: 'ID' };
  const fields = sendFields({ topic: 'DefaultCluster_REPLY_TOPIC', flag: 3, properties });
  const reply = (label) => side.ask(label, Code.SEND_REPLY_MESSAGE, fields, Buffer.from('answer'), SHARED_QUEUE);
  await reply('nobody');
  using requester = await producerOn(side, id, `${id}-a`, () => ({ code: 0 }));
  await reply('registered');
  const [{ code, flag, ext, body }] = requester.heard;
  const { bornHost, storeHost, storeTimestamp, ...rest } = ext;
  const pushed = { ...decodeProperties(rest.properties), PUSH_REPLY_TIME: 'set' };
  side.note('pushed', { code, flag, ...rest, properties: pushed, body: String(body) });
  side.note(
    'hosts',
    [bornHost, storeHost, storeTimestamp].map((value) => value.replace(/\d+/g, '1')),
  );

  using older = await producerOn(side, id, `${id}-b`);
  await older.leave(id);
  await requester.beat();
  await reply('forgotten, in spite of a heartbeat');
  await requester.leave('another id');
  await requester.beat();
  await reply('registered anew');
  await requester.leave('another id');
  await reply('left under another id');
});

same('recall', async (side) => {
  const { topic } = side;
  const recall = (label, recallHandle, fields = {}) =>
    side.ask(label, Code.RECALL_MESSAGE, { producerGroup: 'p', topic, recallHandle, ...fields });
  const dueAt = Math.ceil(Date.now() / 1000) * 1000 + 3_600_500;
  const { ext } = await side.send('timed', { properties: { TIMER_DELIVER_MS: String(dueAt) } }, SHARED_QUEUE);
  const target = decodeRecallHandle(ext.recallHandle ?? '');
  if (!target) return void (await recall('on 4.9', 'none'));
  side.note('handle', { ...target, dueAt: target.dueAt - dueAt });
  await recall('recall', ext.recallHandle);
  await recall('again', ext.recallHandle);
  await recall(
    'with more fields',
    encodeRecallHandle({ ...target, possibleCopies: [{ brokerName: 'b', spreadSeconds: 1 }] }),
  );
  await recall('unknown id', encodeRecallHandle({ ...target, msgId: 'OTHER' }));
  await recall('garbage', 'garbage');
  await recall('unknown topic', ext.recallHandle, { topic: `${topic}-no` });
  await recall('other broker', encodeRecallHandle({ ...target, brokerName: 'broker-b' }));
  const late = await recall('due', encodeRecallHandle({ ...target, dueAt: 1000 }));
  side.note('wording', late.remark);
  await side.send('level', { properties: { DELAY: '18' } }, SHARED_QUEUE);
});
