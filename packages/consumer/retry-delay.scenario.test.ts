import { RequestCode, until, useCluster } from '../../scripts/scenario';
import { pushConsumer, received, started } from '../client/clients.fixture';

const cluster = useCluster();

test("a retry's delayMs is rounded up to one of the broker's own levels, however many it has", async () => {
  const topic = await cluster.createTopic({ queues: 1 });
  await cluster.publish(topic, ['1', '60000', '86400000', '999999999']);
  await using faults = await cluster.faults();
  const table = `messageDelayLevel=5s 2m 1m 1s ${'5s '.repeat(15)}1d`;
  const lookups = faults.intercept(RequestCode.GET_BROKER_CONFIG, async ({ forward, reply }) => {
    const answer = await forward();
    reply({ ...answer, body: Buffer.from(String(answer.body).replace(/^messageDelayLevel=.*/m, table)) });
  });
  const sendBacks = faults.intercept(RequestCode.CONSUMER_SEND_MSG_BACK);
  const listener = (message, context) =>
    message.reconsumeTimes === 0 && context.retry(message, { delayMs: Number(message.body) });
  const options = { namesrvAddr: faults.namesrvAddr, consumerGroup: cluster.newGroup() };
  await using consumer = pushConsumer({ ...options, consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' }, topic, {
    listener,
  });
  const firsts = (await received(await started(consumer), 4)).filter(({ reconsumeTimes }) => reconsumeTimes === 0);
  const levelsOf = ({ msgId }) =>
    sendBacks.requests.flatMap(({ ext }) => (ext.originMsgId === msgId ? ext.delayLevel : []));
  await until(() => firsts.flatMap(levelsOf).length === 4);
  expect(firsts.flatMap(levelsOf)).toEqual(['4', '3', '20', '20']);
  expect(lookups.requests).toHaveLength(1);

  await consumer.sendMessageBack(firsts[0], 19);
  await expect(consumer.sendMessageBack(firsts[0], 21)).rejects.toThrow(/from -1 to 20/);
  expect(levelsOf(firsts[0])).toEqual(['4', '19']);
});
