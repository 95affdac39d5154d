import { RequestCode, ResponseCode, startOwnCluster, until, useCluster } from '../../scripts/scenario';
import { bodiesOf, failureOf, numbered, patient, startProducer } from '../client/clients.fixture';

const cluster = useCluster();
const END = RequestCode.END_TRANSACTION;
const CHECK = RequestCode.CHECK_TRANSACTION_STATE;
const HALF = RequestCode.SEND_MESSAGE_V2;
const never = () => new Promise(() => undefined);
let instances = 0;

/** A topic, a producer group, and a database that the group's checkers read. */
async function shop(on = cluster, { brokers = 1 } = {}) {
  const [topic, producerGroup] = [await on.createTopic({ queues: 1, brokers }), on.newGroup()];
  const rows = new Map();
  const asked = [];
  const checkTransaction = (message) => (asked.push(message), rows.get(String(message.body)) ?? 'UNKNOWN');
  const start = ({ namesrvAddr } = on, options = {}) =>
    startProducer({ namesrvAddr, producerGroup, checkTransaction, instanceName: `tx-${instances++}`, ...options });
  const delivered = async () => bodiesOf(await on.messages(topic)).sort();
  return {
    ...{ topic, rows, asked, start, delivered },
    /** Expects these bodies once the brokers have checked all that was open. A broker checks its halves in order. */
    async expectInTheEnd(producer, bodies) {
      const markers = (await on.queues(topic)).map(async (queue) => {
        const body = `marker ${queue.brokerName}`;
        rows.set(body, 'COMMIT');
        await producer.sendInTransaction({ topic, body }, () => 'UNKNOWN', { queue });
        return body;
      });
      const awaited = [...bodies, ...(await Promise.all(markers))];
      await until(() => delivered().then((all) => awaited.every((body) => all.includes(body))), 'the checks');
      expect((await delivered()).filter((body) => !body.startsWith('marker'))).toEqual(bodies);
    },
  };
}

test.concurrent('a message is hidden while its work runs, and delivered only if that commits', async () => {
  const { topic, rows, start, delivered, expectInTheEnd } = await shop();
  await using producer = await start();
  const fields = { topic, tags: 'paid', keys: ['o-1'], shardingKey: 'user-7' };
  const body = 'large'.repeat(2000);
  const result = await producer.sendInTransaction({ ...fields, body }, async () =>
    expect(await delivered()).toEqual([]),
  );
  const [message] = await until(async () => (await delivered()).length > 0 && cluster.messages(topic));
  expect(result).toMatchObject({ outcome: 'COMMIT', sendStatus: 'SEND_OK', msgId: message.msgId });
  expect(message).toMatchObject(fields);

  rows.set('rolled back', 'ROLLBACK').set('threw after its commit', 'COMMIT').set('threw', 'ROLLBACK');
  const run = (text, work) => producer.sendInTransaction({ topic, body: text }, work);
  expect((await run('rolled back', () => 'ROLLBACK')).outcome).toBe('ROLLBACK');
  const thrown = new Error('the database did not answer');
  for (const text of ['threw after its commit', 'threw']) {
    expect(await failureOf(run(text, () => Promise.reject(thrown)))).toBe(thrown);
  }
  expect((await run('returned false', () => false)).outcome).toBe('UNKNOWN');
  expect(producer.status().counters).toMatchObject({ sent: 5, committed: 1, rolledBack: 1, undecided: 3 });
  await expectInTheEnd(producer, [body, 'threw after its commit']);
});

test.concurrent('many at once are each delivered once', async () => {
  const { topic, rows, start, delivered } = await shop(cluster, { brokers: 2 });
  await using producer = await start();
  const bodies = numbered('order', 200);
  const work = (body, index) => () => rows.set(body, index % 4 ? 'COMMIT' : 'ROLLBACK').get(body);
  await Promise.all(bodies.map((body, index) => producer.sendInTransaction({ topic, body }, work(body, index))));
  await until(async () => new Set(await delivered()).size >= 150);
  expect(await delivered()).toEqual(bodies.filter((_, index) => index % 4).sort());
});

test.concurrent('a lost commit is made up for by the check, which sees the message as it was sent', async () => {
  const { topic, rows, asked, start, expectInTheEnd } = await shop();
  await using faults = await cluster.faults();
  const lost = faults.interceptOnce(END, ({ socket }) => socket.destroy());
  await using producer = await start(faults, { compressType: 'ZSTD' });
  const body = 'lost'.repeat(2000);
  const message = { topic, body, tags: 'paid', properties: { order: 7n } };
  const { msgId } = await producer.sendInTransaction(message, () => void rows.set(body, 'COMMIT'));
  await lost.first;
  await expectInTheEnd(producer, [body]);
  expect(asked.find((it) => it.msgId === msgId)).toMatchObject({ topic, tags: 'paid', properties: { order: '7' } });
});

test.concurrent('a commit whose answer is lost is not repeated, and one that is refused as busy is', async () => {
  const { topic, asked, start, expectInTheEnd } = await shop();
  await using faults = await cluster.faults();
  await using producer = await start(faults);
  faults.interceptOnce(END, async ({ forward, socket }) => void (await forward(), socket.destroy()));
  await producer.sendInTransaction({ topic, body: 'unanswered' }, () => undefined);
  faults.interceptOnce(END, ({ reply }) => reply({ code: ResponseCode.SYSTEM_BUSY }));
  await producer.sendInTransaction({ topic, body: 'busy' }, () => undefined);
  await expectInTheEnd(producer, ['busy', 'unanswered']);
  expect(bodiesOf(asked)).not.toContain('busy');
});

test.concurrent.each(['COMMIT', 'ROLLBACK'])('checks that race slow work wait for its %s', async (outcome) => {
  const { topic, rows, asked, start, expectInTheEnd } = await shop();
  await using faults = await cluster.faults();
  const checks = faults.intercept(CHECK, () => undefined);
  // The two share a connection, and the first is the first to be offered each check.
  await using sibling = await start(faults, { instanceName: topic });
  await using producer = await start(faults, { instanceName: topic });
  await producer.sendInTransaction({ topic, body: 'slow' }, async () => {
    await until(() => checks.requests.length >= 2);
    expect(asked).toEqual([]);
    return rows.set('slow', outcome).get('slow');
  });
  await sibling.shutdown();
  await expectInTheEnd(producer, outcome === 'COMMIT' ? ['slow'] : []);
});

test.concurrent('a checker that is slower than the checks runs once, and delivers once', async () => {
  const { topic, rows, start, expectInTheEnd } = await shop();
  await using faults = await cluster.faults();
  const checks = faults.intercept(CHECK, () => undefined);
  let calls = 0;
  const checkTransaction = async ({ body }) => {
    if (String(body) === 'slow') await (calls++, until(() => checks.requests.length >= 2));
    return rows.get(String(body));
  };
  await using producer = await start(faults, { checkTransaction });
  await producer.sendInTransaction({ topic, body: 'slow' }, () => (rows.set('slow', 'COMMIT'), 'UNKNOWN'));
  await until(() => checks.requests.length >= 2);
  await expectInTheEnd(producer, ['slow']);
  expect(calls).toBe(1);
});

test.concurrent('a process that has sent nothing answers for one that died between any two steps', async () => {
  const { topic, rows, start, delivered, expectInTheEnd } = await shop(cluster, { brokers: 2 });
  await using faults = await cluster.faults();
  await using dying = await start(faults, { retryTimesWhenSendFailed: 0, checkTransaction: never });
  const isOf = (code, text) => (request) => request.code === code && String(request.body) === text;
  const unanswered = faults.intercept(
    isOf(HALF, 'before its work'),
    async (it) => void (await it.forward(), it.drop()),
  );
  const end = faults.intercept(END, ({ drop }) => drop());
  const death = {};
  death.promise = new Promise((resolve) => (death.resolve = resolve));
  const steps = {
    'before its work': () => rows.set('never', 'COMMIT'),
    'in its work': () => (rows.set('in its work', 'ROLLBACK'), death.promise),
    'after its work': () => (rows.set('after its work', 'COMMIT'), death.promise),
    'in its commit': () => void rows.set('in its commit', 'COMMIT'),
  };
  const runs = Object.entries(steps).map(([body, work]) =>
    dying.sendInTransaction({ topic, body }, work).catch(() => {}),
  );
  await Promise.all([unanswered.first, end.first, until(() => rows.size === 3)]);
  for (const server of ['namesrv', ...cluster.brokerNames]) await faults.refuseConnections(server);
  death.resolve('UNKNOWN');
  await Promise.all(runs);
  rows.set('before its work', 'ROLLBACK');

  await using successor = await start();
  await until(async () => (await delivered()).length > 0);
  await expectInTheEnd(successor, ['after its work', 'in its commit']);
});

test.concurrent.each([1, 2])('a half that a retry stored twice is delivered once, with %d brokers', async (brokers) => {
  const { topic, rows, start, expectInTheEnd } = await shop(cluster, { brokers });
  await using faults = await cluster.faults();
  faults.interceptOnce(HALF, async ({ forward, socket }) => void (await forward(), socket.destroy()));
  await using producer = await start(faults);
  await producer.sendInTransaction({ topic, body: 'twice' }, () => void rows.set('twice', 'COMMIT'));
  expect(producer.status().counters.retried).toBe(1);
  await expectInTheEnd(producer, ['twice']);
});

test.concurrent('work is not run if its half is not durable, or is refused', async () => {
  const { topic, rows, start, expectInTheEnd } = await shop();
  await using faults = await cluster.faults();
  await using producer = await start(faults);
  const work = jest.fn();
  const refusal = (message, given = work) => failureOf(producer.sendInTransaction(message, given));
  const message = { topic, body: 'x' };
  const halves = faults.intercept(HALF, () => undefined);
  expect((await refusal({ ...message, delayLevel: 1 })).message).toMatch(/cannot have delayLevel/);
  expect((await refusal({ ...message, delayMs: 5000 })).message).toMatch(/cannot have delayMs/);
  expect((await refusal({ ...message, flag: 1 })).message).toMatch(/cannot have a flag/);
  const immune = { ...message, properties: { CHECK_IMMUNITY_TIME_IN_SECONDS: 600 } };
  expect((await refusal(immune)).message).toMatch(/cannot have CHECK_IMMUNITY/);
  expect((await refusal([message])).message).toMatch(/not a batch/);
  expect((await refusal(message, 'COMMIT')).message).toMatch(/work must be a function/);
  await using plain = await start(faults, { checkTransaction: undefined });
  expect((await failureOf(plain.sendInTransaction(message, work))).message).toMatch(/needs .* checkTransaction/);
  expect(halves.requests).toEqual([]);

  faults.interceptOnce(HALF, async (it) =>
    it.reply({ ...(await it.forward()), code: ResponseCode.FLUSH_SLAVE_TIMEOUT }),
  );
  expect(await refusal(message)).toMatchObject({ code: 'TRANSACTION_NOT_STARTED', retriable: true });
  // A half that was left open would now be committed by its check.
  rows.set('x', 'COMMIT');
  await expectInTheEnd(producer, []);
  expect(work).not.toHaveBeenCalled();
});

test.concurrent(
  'a checker that throws is a problem until it answers, and its message stays out of the log',
  async () => {
    const { topic, start, delivered } = await shop();
    const log = [];
    let isDown = true;
    const checkTransaction = () => (isDown ? Promise.reject(new Error('password hunter2')) : 'commit_message');
    const logger = { ...patient.logger, warn: (...line) => log.push(line) };
    await using producer = await start(cluster, { checkTransaction, logger });
    await producer.sendInTransaction({ topic, body: 'x' }, () => 'UNKNOWN');
    await until(() => producer.status().problems.length > 0);
    expect(producer.status().problems).toMatchObject([{ code: 'TRANSACTION_UNDECIDED' }]);
    isDown = false;
    await until(async () => (await delivered()).length > 0);
    expect(producer.status().problems).toEqual([]);
    expect(log).toHaveLength(1);
    expect(JSON.stringify(log)).not.toContain('hunter2');
  },
);

test.concurrent('a namespace applies to the topic and the group, and a shutdown waits for running work', async () => {
  const [topic, producerGroup] = [cluster.newTopicName(), cluster.newGroup()];
  await cluster.createTopic({ name: `ns%${topic}` });
  const checkTransaction = (message) => (message.topic === topic ? 'COMMIT' : 'ROLLBACK');
  const options = { namesrvAddr: cluster.namesrvAddr, namespace: 'ns', producerGroup, checkTransaction };
  await using producer = await startProducer(options);
  const delivered = async () => bodiesOf(await cluster.messages(`ns%${topic}`)).sort();
  await producer.sendInTransaction({ topic, body: 'by check' }, () => 'UNKNOWN');
  await until(async () => (await delivered()).length === 1);
  const work = () => until(() => producer.state === 'SHUTDOWN_ALREADY').then(() => undefined);
  await Promise.all([producer.sendInTransaction({ topic, body: 'by commit' }, work), producer.shutdown()]);
  await until(async () => (await delivered()).length === 2);
  expect(await delivered()).toEqual(['by check', 'by commit']);
});

// A real cluster of its own would take longer than all the tests above, so that needs WITH_RESTARTS=1.
const onMock = cluster.kind === 'mock' || process.env.WITH_RESTARTS ? test.concurrent : test.skip;

onMock('work that ends while its broker is down, or after it is back, is delivered once', async () => {
  await using own = await startOwnCluster();
  const { topic, rows, start, expectInTheEnd } = await shop(own);
  await using producer = await start();
  const commit = (body) => void rows.set(body, 'COMMIT');
  await producer.sendInTransaction({ topic, body: 'after' }, async () => {
    await producer.sendInTransaction({ topic, body: 'during' }, () =>
      own.killServer('broker-a').then(() => commit('during')),
    );
    await until(() => producer.status().problems.some(({ code }) => code === 'BROKER_UNREACHABLE'));
    await own.startServer('broker-a');
    commit('after');
  });
  await expectInTheEnd(producer, ['after', 'during']);
  await until(() => producer.status().problems.length === 0);
});

(cluster.kind === 'mock' ? test.concurrent : test.skip)(
  'a half that its broker lost in a crash is stored again',
  async () => {
    await using own = await startOwnCluster({ mock: { transactionCheckIntervalMs: 30_000 } });
    const { topic, start, delivered } = await shop(own);
    await using producer = await start();
    await producer.sendInTransaction({ topic, body: 'lost' }, async () => {
      expect(bodiesOf(own.mock.halfMessages(topic))).toEqual(['lost']);
      own.mock.createTopic('RMQ_SYS_TRANS_HALF_TOPIC', { queues: 1 });
      own.mock.loseMessages('RMQ_SYS_TRANS_HALF_TOPIC', { fromOffset: 0 });
      expect(own.mock.halfMessages(topic)).toEqual([]);
      await producer.send({ topic: 'other', body: 'on a new connection' });
    });
    expect({ delivered: await delivered(), sent: producer.status().counters.sent }).toEqual({
      delivered: ['lost'],
      sent: 3,
    });
  },
);
