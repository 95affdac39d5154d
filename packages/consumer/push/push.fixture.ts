import { DefaultMQPushConsumer } from 'rocketmq-remoting';

const made = [];
let instances = 0;
afterAll(() => Promise.all(made.map((consumer) => consumer.shutdown())));

/** A consumer with connections of its own, that keeps what it delivers, emits and logs. It is not started. */
export function recordingConsumer(options, listener = () => undefined) {
  const log = [];
  const keep = (level) => (fields, message) => log.push({ level, message, ...fields });
  const logger = { debug() {}, info() {}, warn: keep('warn'), error: keep('error') };
  const consumer = new DefaultMQPushConsumer({
    instanceName: `push-${instances++}`,
    requestTimeoutMs: 10_000,
    logger,
    ...options,
  });
  const seen = [];
  const events = { fault: [], consumeFailed: [], deadLettered: [], stalled: [], messagesSkipped: [] };
  for (const [name, list] of Object.entries(events)) consumer.on(name, (event) => list.push(event));
  consumer.registerMessageListener((messages, context) => {
    seen.push(...messages);
    return listener(messages, context);
  });
  made.push(consumer);
  return Object.assign(consumer, { seen, events, log, bodies: () => seen.map(({ body }) => body.toString()) });
}

/** A new topic holding `messages`, and a way to start members of a new group on it. */
export async function stage(cluster, messages = [], topicOptions = { queues: 1 }) {
  const topic = await cluster.createTopic(topicOptions);
  const group = cluster.newGroup();
  if (messages.length > 0) await cluster.publish(topic, messages);
  const start = async (listener, { selector, ...options } = {}) => {
    const consumer = recordingConsumer(
      { consumerGroup: group, namesrvAddr: cluster.namesrvAddr, ...options },
      listener,
    );
    consumer.subscribe(topic, selector);
    await consumer.start();
    return consumer;
  };
  return {
    topic,
    group,
    start,
    idle: () => cluster.waitForIdle(group, topic),
    committed: () => cluster.committed(group, topic),
  };
}

export const numbered = (count) => Array.from({ length: count }, (_, index) => String(index));
export const never = () => new Promise(() => undefined);

/** A promise and the function that resolves it. */
export function latch() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { opened, open };
}
