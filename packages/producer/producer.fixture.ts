import { DefaultMQProducer, DefaultMQPushConsumer, MQAdmin } from 'rocketmq-remoting';
import { RequestCode, until } from '../../scripts/scenario';

export const SENDS = [RequestCode.SEND_MESSAGE_V2, RequestCode.SEND_BATCH_MESSAGE];

/** A real broker on a busy machine can take longer than the default 3 s, and a send that is tried again is stored twice. */
const PATIENCE_MS = 20_000;

const made = [];
let instances = 0;
afterEach(() => Promise.all(made.splice(0).map((client) => client.shutdown())));

/** Options for a client that shares no connection, and keeps its warnings in `log`. */
function own({ namesrvAddr }, log = []) {
  const keep = (fields, message) => log.push(message);
  return {
    namesrvAddr,
    instanceName: `own-${instances++}`,
    requestTimeoutMs: PATIENCE_MS,
    logger: { debug() {}, info() {}, warn: keep, error: keep },
  };
}

/** A running producer, shut down after the test. `requests` lists the code of each send that it makes. */
export async function startProducer(cluster, options = {}) {
  const [log, requests] = [[], []];
  const rpcHook = { doBeforeRequest: (_, { code }) => SENDS.includes(code) && requests.push(code) };
  const defaults = { producerGroup: 'shop', sendMsgTimeoutMs: PATIENCE_MS };
  const producer = new DefaultMQProducer({ ...defaults, ...own(cluster, log), rpcHook, ...options });
  made.push(producer);
  await producer.start();
  return Object.assign(producer, { log, requests });
}

/** Sends until the producer knows enough about the broker to let sends share a request. */
export function warmUp(producer, message) {
  return until(async () => {
    await Promise.all([producer.send(message), producer.send(message)]);
    return producer.requests.splice(0).includes(RequestCode.SEND_BATCH_MESSAGE);
  });
}

export function newAdmin(cluster, options = {}) {
  const log = [];
  const admin = new MQAdmin({ ...own(cluster, log), ...options });
  made.push(admin);
  return Object.assign(admin, { log });
}

/** A running push consumer that keeps what it is given in `seen`. */
export async function startConsumer(cluster, consumerGroup, topic, { listener, selector, ...options } = {}) {
  const defaults = { consumerGroup, consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET', drainTimeoutMs: 500 };
  const consumer = new DefaultMQPushConsumer({ ...defaults, ...own(cluster), ...options });
  const seen = [];
  consumer.subscribe(topic, selector);
  consumer.registerMessageListener((messages, context) => {
    seen.push(...messages);
    return listener?.(messages, context);
  });
  made.push(consumer);
  await consumer.start();
  return Object.assign(consumer, { seen });
}

/** The topic's messages, once there are `count` or more. */
export function stored(cluster, topic, count) {
  return until(async () => {
    const messages = await cluster.messages(topic);
    return messages.length >= count && messages;
  }, `${count} messages on ${topic}`);
}

export const bodiesOf = (messages) => messages.map(({ body }) => body.toString());
export const numbered = (count) => Array.from({ length: count }, (_, index) => String(index));

export async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items.flat();
}
