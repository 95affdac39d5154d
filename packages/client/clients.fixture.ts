import {
  DefaultLitePullConsumer,
  DefaultMQProducer,
  DefaultMQPushConsumer,
  MemoryOffsetStore,
  MQAdmin,
} from 'rocketmq-remoting';
import { RequestCode, until } from '../../scripts/scenario';

const ignore = () => undefined;
/** Quiet, and slow to give up: a JVM that has just started answers late on a busy machine. */
export const patient = {
  logger: { debug: ignore, info: ignore, warn: ignore, error: ignore },
  requestTimeoutMs: 15_000,
};
export const bodiesOf = (messages) => messages.map(({ body }) => body.toString());
export const numbered = (prefix, count) => Array.from({ length: count }, (_, index) => `${prefix}-${index}`);
export const failureOf = (promise) =>
  promise.then(
    () => Promise.reject(new Error('It was expected to fail.')),
    (error) => error,
  );

/** A push consumer, not yet started, that keeps what it is given in `seen` and its faults in `faults`. */
export function pushConsumer(options, topic, { selector, listener = ignore } = {}) {
  const consumer = Object.assign(new DefaultMQPushConsumer({ ...patient, ...options }), { seen: [], faults: [] });
  consumer.on('fault', (error) => consumer.faults.push(error));
  consumer.subscribe(topic, selector, (messages, context) => {
    consumer.seen.push(...messages);
    return listener(messages[0], context);
  });
  return consumer;
}

/** As `pushConsumer`, for lite pull. Once started, it polls until it is shut down. */
export function pullConsumer(options, topic, { selector } = {}) {
  const consumer = Object.assign(new DefaultLitePullConsumer({ ...patient, autoCommit: false, ...options }), {
    seen: [],
    faults: [],
  });
  consumer.on('fault', (error) => consumer.faults.push(error));
  consumer.subscribe(topic, selector);
  const start = consumer.start.bind(consumer);
  const read = async () => {
    for await (const message of consumer) {
      consumer.seen.push(message);
      consumer.ack(message);
    }
  };
  consumer.start = () => start().then(() => void read());
  return consumer;
}

export async function started(client) {
  await client.start();
  return client;
}

export const startProducer = (options) =>
  started(new DefaultMQProducer({ producerGroup: 'senders', sendMsgTimeoutMs: 15_000, ...patient, ...options }));

export const stateOf = (consumer) => () =>
  `${JSON.stringify(consumer.status())}, ${consumer.seen.length} seen, ${consumer.faults.join()}`;

export async function received(consumer, count) {
  await until(() => consumer.seen.length >= count, stateOf(consumer), 60_000);
  return consumer.seen;
}

/** Makes send-backs fail before they leave, so that retries take the fallback. */
const noSendBack = {
  doBeforeRequest(_address, { code }) {
    if (code === RequestCode.CONSUMER_SEND_MSG_BACK) throw new Error('not this way');
  },
};

const KINDS = {
  concurrent: [pushConsumer, {}],
  fallback: [pushConsumer, { rpcHook: noSendBack, consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' }],
  orderly: [pushConsumer, { consumeOrderly: true, consumeFromWhere: 'CONSUME_FROM_TIMESTAMP' }],
  broadcast: [pushConsumer, { messageModel: 'BROADCASTING' }],
  lite: [pullConsumer, {}],
};

/** The groups that `exerciseEveryConsumer` consumes as. */
export const groupsFor = (prefix) => Object.keys(KINDS).map((kind) => `${prefix}-${kind}`);

function failSome({ body, reconsumeTimes }) {
  if (String(body) === 'poison' || (String(body) === 'flaky' && reconsumeTimes === 0)) throw new Error('on purpose');
}

/**
 * Has every kind of consumer start as a new group, consume, retry, dead-letter and hand its queues over, side by side.
 * `consumer`, `producer` and `admin` are their connection options. Gives every delivery.
 */
export async function exerciseEveryConsumer({ topic, prefix, consumer, producer = consumer, admin = producer }) {
  await using operator = new MQAdmin({ ...patient, ...admin });
  await operator.createTopic(topic, { queues: 4 });
  await using sender = await startProducer(producer);
  const send = (bodies) => Promise.all(bodies.map((body) => sender.send({ topic, body })));
  const teams = Object.entries(KINDS).map(([kind, [create, extra]]) => {
    const group = `${prefix}-${kind}`;
    const retries = kind === 'lite' ? {} : { maxReconsumeTimes: 1, suspendCurrentQueueTimeMs: 50 };
    const member = (instanceName) => {
      const store = kind === 'broadcast' ? { offsetStore: new MemoryOffsetStore() } : {};
      const options = { ...consumer, ...extra, ...retries, ...store, consumerGroup: group, instanceName };
      return create(options, topic, { listener: failSome });
    };
    return { kind, group, first: member(`${kind}-1`), second: member(`${kind}-2`) };
  });
  const shared = teams.filter(({ kind }) => kind !== 'broadcast');
  const each = (list, step) => Promise.all(list.map(step));
  const seenBy = ({ first, second }) => [...first.seen, ...second.seen];
  const working = (member) => member.status().queues.filter((q) => q.topic === topic && q.state === 'consuming');
  const [early, late, last] = ['early', 'late', 'last'].map((wave) => numbered(wave, 40));
  const failures = (kind) => (kind === 'lite' ? ['flaky', 'poison'] : ['flaky', 'flaky', 'poison', 'poison']);

  try {
    await each(teams, ({ first }) => first.start());
    await send([...early, 'flaky', 'poison']);
    await each(teams, async ({ kind, group, first }) => {
      await received(first, early.length + failures(kind).length);
      if (kind === 'lite') return;
      const letters = await until(async () => {
        const found = [];
        for await (const letter of operator.deadLetters(group)) found.push(letter);
        return found.length > 0 && found;
      }, `a dead letter of ${group}`);
      expect({ kind, letters: bodiesOf(letters) }).toEqual({ kind, letters: ['poison'] });
    });

    const queues = (await sender.fetchPublishMessageQueues(topic)).length;
    await each(shared, async ({ first, second }) => {
      await second.start();
      await until(() => [first, second].every((member) => working(member).length === queues / 2), stateOf(second));
    });
    await send(late);
    await each(shared, ({ first }) => first.shutdown());
    await send(last);
    await each(teams, async (team) => {
      const expected = [...early, ...failures(team.kind), ...late, ...last];
      await until(() => seenBy(team).length >= expected.length, stateOf(team.second));
      await each([team.first, team.second], (member) => member.shutdown());
      const { kind, first, second } = team;
      const outcome = { kind, bodies: bodiesOf(seenBy(team)).sort(), faults: [...first.faults, ...second.faults] };
      expect(outcome).toEqual({ kind, bodies: expected.sort(), faults: [] });
    });
  } finally {
    await each(teams, ({ first, second }) => Promise.all([first.shutdown(), second.shutdown()]));
  }
  const deliveries = teams.flatMap(seenBy);
  expect(new Set(deliveries.map((message) => message.topic))).toEqual(new Set([topic]));
  return deliveries;
}
