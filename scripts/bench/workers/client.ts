import { setTimeout as sleep } from 'node:timers/promises';
import {
  ConsumeConcurrentlyStatus,
  DefaultLitePullConsumer,
  DefaultMQProducer,
  DefaultMQPushConsumer,
  type MessageExt,
  MessageSelector,
  SimpleConsumer,
} from 'rocketmq-remoting';
import { rocketMQSource, SimpleMessageListenerContainer, textConverter } from 'rocketmq-remoting/container';
import type { Job, Measurement } from '../job';
import { connection } from './connection';
import { checksum, cpuMicros, Meter, serve } from './meter';
import { orderingKeyFor } from './ordering-key';

// This client's side of the benchmark. Each function has a twin in BenchWorker.java.

type Listener = Parameters<DefaultMQPushConsumer['registerMessageListener']>[0];

const read = (message: MessageExt): number => checksum(message.body, message.tags, message.keys[0]);
const selector = ({ sql, tags = '*' }: Job): MessageSelector | string => (sql ? MessageSelector.bySql(sql) : tags);

async function startPush(job: Job, listener: Listener): Promise<DefaultMQPushConsumer> {
  const consumer = new DefaultMQPushConsumer({
    ...connection(job),
    consumerGroup: job.group,
    consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET',
    messageModel: job.mode === 'broadcast' ? 'BROADCASTING' : 'CLUSTERING',
    consumeMode: job.pop ? 'POP' : 'PULL',
    consumeOrderly: job.mode === 'orderly',
    orderingKey: job.orderingKeys && orderingKeyFor(job.orderingKeys),
    consumeConcurrency: job.concurrency,
    consumeMessageBatchMaxSize: job.batchSize,
    ...(job.tuned && { pullBatchSize: 1024, consumeMessageBatchMaxSize: 32, consumeConcurrentlyMaxSpan: 65_535 }),
  });
  for (const topic of job.topics) consumer.subscribe(topic, selector(job));
  consumer.registerMessageListener(listener);
  await consumer.start();
  return consumer;
}

async function drain(job: Job): Promise<Measurement> {
  const { waitMs, failTenth } = job;
  // At a few thousand messages a second, watching the loop would be a large part of the CPU, which Java does not pay.
  const meter = new Meter(job.count, !waitMs || (job.concurrency ?? 0) > 100);
  // An async listener even where it awaits nothing, as that is what applications write.
  const consumer = await startPush(job, async (messages) => {
    if (waitMs) await sleep(waitMs);
    if (failTenth && messages[0]?.reconsumeTimes === 0 && messages[0].keys[0]?.endsWith('0')) {
      return ConsumeConcurrentlyStatus.RECONSUME_LATER;
    }
    for (const message of messages) meter.add(read(message));
    return undefined;
  });
  await meter.done;
  await consumer.shutdown();
  return meter.result();
}

/** Java has no container, so this is compared with its push consumer. */
async function contain(job: Job): Promise<Measurement> {
  const meter = new Meter(job.count);
  const container = new SimpleMessageListenerContainer<unknown, MessageExt>({
    source: rocketMQSource({
      ...connection(job),
      consumerGroup: job.group,
      consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET',
      topics: job.topics,
    }),
    converter: job.mode === 'container-text' ? textConverter() : undefined,
    concurrentConsumers: 20,
    // eslint-disable-next-line @typescript-eslint/require-await -- as applications write it
    listener: async ({ message }) => meter.add(read(message)),
  });
  await container.start();
  await meter.done;
  await container.stop();
  return meter.result();
}

async function poll(job: Job): Promise<Measurement> {
  const meter = new Meter(job.count);
  const consumer = new DefaultLitePullConsumer({
    ...connection(job),
    consumerGroup: job.group,
    consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET',
    autoCommit: job.mode !== 'iterate',
    ...(job.tuned && { pullBatchSize: 1024 }),
  });
  for (const topic of job.topics) consumer.subscribe(topic, selector(job));
  await consumer.start();
  if (job.mode === 'iterate') {
    for await (const message of consumer) {
      meter.add(read(message));
      consumer.ack(message);
      if (meter.finished) break;
    }
  }
  while (!meter.finished) {
    for (const message of await consumer.poll(1000)) meter.add(read(message));
  }
  await consumer.commit();
  await consumer.shutdown();
  return meter.result();
}

/** Compared with Java's push consumer on POP. */
async function receive(job: Job): Promise<Measurement> {
  const meter = new Meter(job.count);
  const consumer = new SimpleConsumer({
    ...connection(job),
    consumerGroup: job.group,
    consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET',
  });
  for (const topic of job.topics) consumer.subscribe(topic, selector(job));
  await consumer.start();
  const worker = async (): Promise<void> => {
    while (!meter.finished) {
      const messages = await consumer.receive({ maxMessages: 32, timeoutMs: 200 });
      for (const message of messages) meter.add(read(message));
      await Promise.all(messages.map((message) => consumer.ack(message)));
    }
  };
  await Promise.all(Array.from({ length: job.concurrency ?? 1 }, worker));
  await consumer.shutdown();
  return meter.result();
}

async function send(job: Job): Promise<Measurement> {
  const { count, batchSize, inFlight = 1 } = job;
  const [topic = ''] = job.topics;
  const meter = new Meter(count);
  const producer = new DefaultMQProducer({ ...connection(job), producerGroup: job.group, compressType: job.codec });
  await producer.start();
  const body = Buffer.from(job.body ?? '');
  let next = 0;
  const sender = async (): Promise<void> => {
    while (next < count) {
      const first = { topic, tags: 'sent', keys: [`key-${next++}`], body };
      const batch = [first];
      while (batch.length < (batchSize ?? 1) && next < count) batch.push({ ...first, keys: [`key-${next++}`] });
      await (batchSize ? producer.send(batch) : producer.send(first));
      for (const message of batch) meter.add(checksum(body, message.tags, message.keys[0]));
    }
  };
  await Promise.all(Array.from({ length: inFlight }, sender));
  await producer.shutdown();
  return meter.result();
}

async function latency(job: Job, started: () => void): Promise<Measurement> {
  const meter = new Meter(job.count, false);
  const delays: number[] = [];
  const consumer = await startPush(job, (messages) => {
    for (const message of messages) {
      delays.push(Number(process.hrtime.bigint() - message.body.readBigInt64BE(8)) / 1e6);
      meter.add(read(message));
    }
  });
  started();
  await meter.done;
  await consumer.shutdown();
  const timed = delays.slice(job.count / 4).sort((a, b) => a - b);
  return { ...meter.tally(), p50Ms: timed.at(timed.length * 0.5), p99Ms: timed.at(timed.length * 0.99) };
}

async function idle(job: Job): Promise<Measurement> {
  const { idleMs = 0 } = job;
  const meter = new Meter(0, false);
  const consumer = await startPush(job, (messages) => {
    for (const message of messages) meter.add(read(message));
  });
  await sleep(job.settleMs);
  const before = cpuMicros();
  await sleep(idleMs);
  const cpuPercent = (cpuMicros() - before) / 10 / idleMs;
  await consumer.shutdown();
  return { ...meter.tally(), cpuPercent };
}

const MODES: Record<string, Parameters<typeof serve>[0]> = {
  ...{ push: drain, orderly: drain, broadcast: drain },
  ...{ container: contain, 'container-text': contain },
  ...{ poll, iterate: poll, simple: receive, send, latency, idle },
};

serve((job, started) => {
  const round = MODES[job.mode ?? ''];
  if (!round) throw new Error(`Unknown mode ${String(job.mode)}`);
  return round(job, started);
});
