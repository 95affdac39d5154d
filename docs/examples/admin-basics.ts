import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { DefaultMQProducer, DefaultMQPushConsumer, MQAdmin } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

async function main(): Promise<void> {
  await using mock = process.env.NAMESRV_ADDR ? undefined : await MockCluster.start();
  const namesrvAddr = mock?.namesrvAddr;
  const [topic, group] = [`orders-${Date.now()}`, `billing-${Date.now()}`];

  await using admin = new MQAdmin({ namesrvAddr });
  await admin.createTopic(topic, { queues: 2 });

  await using producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr });
  await producer.start();
  const { msgId } = await producer.send({ topic, tags: 'paid', body: 'order-1' });

  // This consumer gives up on a message the first time it sees it.
  await using consumer = new DefaultMQPushConsumer({ consumerGroup: group, namesrvAddr });
  let deliveries = 0;
  consumer.subscribe(topic, '*', (messages, context) => {
    for (const message of messages) if (++deliveries === 1) context.deadLetter(message);
  });
  await consumer.start();
  while ((await admin.redrive(group, { dryRun: true })).redriven.length === 0) await sleep(50);

  for (const { brokerName, queueId, lag, ageMs, owner } of await admin.lag(group, { topic })) {
    console.log(`${brokerName}:${queueId}`, lag, ageMs, owner);
  }

  const { messages, truncated } = await admin.find(topic, { id: msgId });
  for (const { state, groups } of messages) console.log(state, groups);
  assert.deepEqual([messages[0]?.groups[0]?.state, truncated], ['dead', []]);

  for await (const letter of admin.deadLetters(group)) console.log(letter.msgId, letter.body.toString());
  const { redriven } = await admin.redrive(group, { msgIds: [msgId] });
  assert.deepEqual(redriven, [msgId]);
  while (deliveries < 2) await sleep(50);

  const bodies: string[] = [];
  for await (const messages of await admin.read(topic, { from: 'begin', selector: 'paid' })) {
    for (const message of messages) bodies.push(message.body.toString());
  }
  assert.deepEqual(bodies, ['order-1']);

  const anHourAgo = new Date(Date.now() - 3_600_000);
  const changes = await admin.resetOffset(group, topic, anHourAgo, { dryRun: true });
  assert.deepEqual(new Set(changes.map((change) => change.to)), new Set([0]));
}

void main();
