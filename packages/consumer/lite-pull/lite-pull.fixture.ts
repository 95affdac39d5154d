import { DefaultLitePullConsumer } from '../..';
import { until } from '../../../scripts/scenario';

const silent = { debug() {}, info() {}, warn() {}, error() {} };
export const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);
export const numbers = (messages) => messages.map(({ body }) => Number(body));
export const sorted = (values) => [...values].sort((a, b) => a - b);

let instances = 0;

/** A new topic that holds the bodies 0 to `count - 1`, and a new group for it. */
export async function newStage(cluster, count = 0, layout = { queues: 1 }) {
  const [topic, group] = [await cluster.createTopic(layout), cluster.newGroup()];
  const queues = await cluster.queues(topic);
  const publish = (from, to) => cluster.publish(topic, range(from, to).map(String));
  if (count > 0) await publish(0, count);
  const options = {
    consumerGroup: group,
    namesrvAddr: cluster.namesrvAddr,
    consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET',
    requestTimeoutMs: 10_000,
  };
  const create = (more = {}, Kind = DefaultLitePullConsumer) => {
    const warnings = [];
    const logger = { ...silent, warn: (_, message) => warnings.push(message) };
    const consumer = new Kind({ ...options, logger, instanceName: `member-${instances++}`, ...more });
    const faults = [];
    return Object.assign(
      consumer.on('fault', (error) => faults.push(error.code)),
      { faults, warnings },
    );
  };
  const start = async (more = {}, selector?) => {
    const consumer = create(more);
    consumer.subscribe(topic, selector);
    await consumer.start();
    return consumer;
  };
  const committed = () => cluster.committed(group, topic);
  const untilCommitted = (offsets) =>
    until(async () => String(await committed()) === String(offsets), `commit of ${offsets}`);
  return { topic, group, queues, queue: queues[0], options, publish, create, start, committed, untilCommitted };
}

/** One poll of exactly `count` messages. */
export async function take(consumer, count) {
  const messages = await consumer.poll({ minMessages: count, maxMessages: count, timeoutMs: 30_000 });
  expect(messages).toHaveLength(count);
  return messages;
}
