import { randomBytes } from 'node:crypto';
import { deflateSync } from 'node:zlib';
import { MQAdmin } from 'rocketmq-remoting';
import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { sendFields } from '../../../test-broker/raw-client.fixture';
import { clientOptions, consume } from '../../cli/cli.fixture';
import { collect, numbered } from '../../producer/producer.fixture';
import { encodeBatch } from '../../protocol/batch';

const cluster = useCluster();

const lettersOf = (admin, group, count) =>
  until(async () => {
    const letters = await collect(admin.deadLetters(group));
    return letters.length === count && letters;
  });

/** A listener that notes each message in `seen`, and fails while `isFailing` says so. */
function failing(isFailing = () => true) {
  const seen = [];
  const listener = ([message]) => {
    seen.push(message);
    if (isFailing(message)) throw new Error('card 4111');
  };
  return Object.assign(listener, { seen });
}

test.concurrent("a group that reads another's dead letters gets all its retries, in the same listener", async () => {
  const [topic, first, second] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup(), cluster.newGroup()];
  const [{ msgId }] = await cluster.publish(topic, [{ body: 'a', reconsumeTimes: 16 }]);
  await using _a = await consume(cluster, first, topic, failing());
  await until(async () => (await cluster.queues(`%DLQ%${first}`)).length > 0);
  const listener = failing();
  await using _b = await consume(cluster, second, `%DLQ%${first}`, listener, { maxReconsumeTimes: 2 });
  await using admin = new MQAdmin(clientOptions(cluster));
  const [letter] = await lettersOf(admin, second, 1);
  expect(letter).toMatchObject({
    msgId,
    reconsumeTimes: 3,
    properties: { RETRY_TOPIC: `%DLQ%${first}`, DLQ_ORIGIN_TOPIC: topic },
  });
  expect(listener.seen).toMatchObject(
    Array(3).fill({ msgId, topic: `%DLQ%${first}`, properties: { RETRY_TOPIC: topic } }),
  );
});

test.concurrent('messages that were sent with no id keep one through retries, dead letters and a redrive', async () => {
  const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
  // Apache's Go producer sends a batch like this. The equal bodies are still two messages.
  const body = encodeBatch(Array(2).fill({ flag: 0, body: Buffer.from('same'), properties: '' }));
  await cluster.call('broker-a', RequestCode.SEND_MESSAGE, sendFields({ topic, batch: true, properties: {} }), body);
  const listener = failing(() => listener.seen.length <= 4);
  await using _ = await consume(cluster, group, topic, listener, { maxReconsumeTimes: 1 });
  await using admin = new MQAdmin(clientOptions(cluster));
  const letters = await lettersOf(admin, group, 2);
  const originals = await cluster.messages(topic);
  const ids = originals.map(({ offsetMsgId }) => offsetMsgId);
  expect(letters.map(({ msgId }) => msgId).sort()).toEqual(ids);
  expect((await admin.redrive(group, { msgIds: ids })).redriven).toHaveLength(2);
  await until(() => listener.seen.length === 6);
  expect(listener.seen.map(({ msgId }) => msgId).sort()).toEqual(ids.flatMap((id) => [id, id, id]));
  expect(new Set(listener.seen.map(({ bornHost }) => bornHost))).toEqual(new Set([originals[0].bornHost]));
  const { messages } = await admin.find(topic, { id: ids[0] });
  expect(messages.map(({ copies }) => copies.map(({ kind }) => kind))).toEqual([
    ['stored', 'delayed', 'retry', 'dead', 'retry'],
  ]);
});

test.concurrent('a message with no room for more properties becomes a dead letter, and comes back whole', async () => {
  const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
  const properties = { large: randomBytes(16_300).toString('hex') };
  const [{ msgId }] = await cluster.publish(topic, [
    { body: deflateSync('text'), sysFlag: 0x301, tags: 't', properties },
  ]);
  const listener = failing(() => listener.seen.length === 1);
  await using _ = await consume(cluster, group, topic, listener, { maxReconsumeTimes: 0 });
  await using admin = new MQAdmin(clientOptions(cluster));
  await cluster.waitForIdle(group, topic);
  const [letter] = await lettersOf(admin, group, 1);
  await admin.redrive(group);
  await until(() => listener.seen.length === 2);
  for (const message of [letter, listener.seen[1]])
    expect(message.toJSON()).toMatchObject({ msgId, body: 'text', tags: 't', properties });
  expect(await collect(admin.deadLetters(group))).toEqual([]);
});

test.concurrent.each([false, true])(
  'the log accounts for every dead letter, with logErrorMessages=%s',
  async (logErrorMessages) => {
    const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
    await cluster.publish(topic, numbered(25));
    const consumer = await consume(cluster, group, topic, failing(), { maxReconsumeTimes: 0, logErrorMessages });
    await cluster.waitForIdle(group, topic).finally(() => consumer.shutdown());
    const lines = consumer.log.filter(({ message }) => message.includes('dead-letter topic'));
    expect(lines.map(({ count = 1 }) => count)).toEqual([...Array(10).fill(1), 15]);
    const [{ properties }] = await cluster.deadLetters(group);
    expect(properties.DEAD_LETTER_REASON).toBe(`retries exhausted: Error${logErrorMessages ? ': card 4111' : ''}`);
    expect(JSON.stringify(consumer.log).includes('card 4111')).toBe(logErrorMessages);
  },
);
