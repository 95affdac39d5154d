import { connect } from 'amqplib';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { amqpSource } from 'rocketmq-remoting/amqp';
import {
  bytesConverter,
  jsonConverter,
  type MessageSource,
  protobufConverter,
  rocketMQSource,
  SimpleMessageListenerContainer,
  textConverter,
} from 'rocketmq-remoting/container';
import type { Job } from '../job';
import { connection } from './connection';
import { Meter, serve } from './meter';
import { type Format, type Order, OrderType, payloadChecksum } from './orders';

// The container, and the bare consumers under it. Every side runs the same converter and the same async listener.

/** What the container cases add to a job. With `url`, `topics` are RabbitMQ queues. */
export interface ContainerJob extends Job {
  readonly extra: { readonly format: Format; readonly prefetch: number; readonly url?: string };
}

type Payload = Buffer | string | Order;
type Convert = (body: Buffer) => Payload;
/** Starts consuming, and gives the way to stop. */
type Start = (job: ContainerJob, convert: Convert, meter: Meter) => Promise<() => Promise<void>>;

const CONVERTERS: Record<Format, () => Convert> = {
  bytes: bytesConverter,
  text: textConverter,
  json: jsonConverter<Order>,
  'json-64': jsonConverter<Order>,
  protobuf: () => protobufConverter(OrderType) as unknown as Convert,
};

const group = (job: Job) =>
  ({ ...connection(job), consumerGroup: job.group, consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' }) as const;

/* eslint-disable @typescript-eslint/require-await -- listeners are async even where they await nothing, as applications write them */
const container: Start = async (job, converter, meter) => {
  const { url, prefetch } = job.extra;
  const source: MessageSource = url
    ? amqpSource({ url, queues: job.topics })
    : rocketMQSource({ ...group(job), topics: job.topics });
  const started = new SimpleMessageListenerContainer({
    source,
    converter,
    concurrentConsumers: job.concurrency,
    prefetchCount: prefetch,
    listener: async ({ payload }) => meter.add(payloadChecksum(payload)),
  });
  await started.start();
  return () => started.stop();
};

const push: Start = async (job, convert, meter) => {
  const consumer = new DefaultMQPushConsumer({ ...group(job), consumeConcurrency: job.concurrency });
  for (const topic of job.topics) consumer.subscribe(topic, '*');
  consumer.registerMessageListener(async (messages) => {
    for (const { body } of messages) meter.add(payloadChecksum(convert(body)));
  });
  await consumer.start();
  return () => consumer.shutdown();
};

const amqplib: Start = async ({ extra: { url = '', prefetch }, topics, concurrency = 1 }, convert, meter) => {
  const model = await connect(url, { noDelay: true });
  const channels = await Promise.all(Array.from({ length: concurrency }, () => model.createChannel()));
  const listener = async (body: Buffer): Promise<void> => meter.add(payloadChecksum(convert(body)));
  for (const channel of channels) {
    await channel.prefetch(prefetch);
    for (const queue of topics) {
      await channel.consume(queue, (message) => {
        if (message) void listener(message.content).then(() => channel.ack(message));
      });
    }
  }
  return async () => {
    await Promise.all(channels.map((channel) => channel.close()));
    await model.close();
  };
};
/* eslint-enable @typescript-eslint/require-await */

const MODES: Record<string, Start> = { container, push, amqplib };

serve(async (given) => {
  const job = given as ContainerJob;
  const start = MODES[job.mode ?? ''];
  if (!start) throw new Error(`Unknown mode ${String(job.mode)}`);
  const meter = new Meter(job.count);
  const stop = await start(job, CONVERTERS[job.extra.format](), meter);
  await meter.done;
  await stop();
  return meter.result();
});
