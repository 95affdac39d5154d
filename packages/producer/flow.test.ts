import { getEventListeners } from 'node:events';
import { MockCluster, RequestCode, ResponseCode } from 'rocketmq-remoting/testing';
import { until } from '../../scripts/scenario';
import { bodiesOf, failureOf, numbered, patient, startProducer } from '../client/clients.fixture';

const SENDS = [RequestCode.SEND_MESSAGE_V2, RequestCode.SEND_BATCH_MESSAGE];
const topic = 't';

async function open(options = {}) {
  const cluster = await MockCluster.start({ topics: { [topic]: options.queues ?? 1 } });
  const { queues, ...rest } = options;
  const producer = await startProducer({ namesrvAddr: cluster.namesrvAddr, ...rest });
  let release;
  const released = new Promise((resolve) => (release = resolve));
  return {
    ...{ cluster, producer, release },
    /** Holds every send at the broker until `release`. */
    hold: () => cluster.intercept(SENDS, () => released),
    stored: () => bodiesOf(cluster.messages(topic)),
    [Symbol.asyncDispose]: () => (release(), producer.shutdown().then(() => cluster.stop())),
  };
}

describe('back-pressure', () => {
  test.concurrent.each([
    ['maxPendingMessages', 10],
    ['maxPendingBytes', 10_000],
  ])('sends past %s are refused, and those before it are stored', async (name, limit) => {
    await using it = await open({ [name]: limit });
    const { producer } = it;
    const sends = numbered('m', 50).map((text) => producer.send({ topic, body: text.padEnd(1000) }));
    expect(producer.status()).toMatchObject({ pendingMessages: 10, problems: [{ code: 'PRODUCER_FULL' }] });
    const outcomes = await Promise.allSettled(sends);
    expect(outcomes.map(({ reason }) => reason?.code)).toEqual([...Array(10), ...Array(40).fill('PRODUCER_FULL')]);
    expect(outcomes[10].reason).toMatchObject({ retriable: true, message: expect.stringContaining(name) });
    await until(() => producer.status().pendingMessages === 0);
    expect(producer.status()).toMatchObject({ counters: { sent: 10, failed: 40 }, pendingBytes: 0, problems: [] });
  });

  test.concurrent(
    'senders that wait for room are never refused, in a loop or all at once, and keep their order',
    async () => {
      await using it = await open({ maxPendingMessages: 100 });
      const { producer } = it;
      const send = (body) => producer.send({ topic, body, shardingKey: 'k' });
      const [looped, together] = [numbered('a', 1000), numbered('b', 1000)];
      const sends = [];
      for (const body of looped) {
        await producer.waitForRoom();
        sends.push(send(body));
      }
      await Promise.all([...sends, ...together.map((body) => producer.waitForRoom().then(() => send(body)))]);
      expect(it.stored()).toEqual([...looped, ...together]);
    },
  );

  test.concurrent('a wait for room ends when its signal aborts', async () => {
    await using it = await open({ maxPendingMessages: 2 });
    it.hold();
    void it.producer.send({ topic, body: 'x' });
    const stopping = new AbortController();
    const waiting = failureOf(it.producer.waitForRoom({ signal: stopping.signal }));
    stopping.abort();
    expect(await waiting).toBe(stopping.signal.reason);
  });

  test.concurrent('a broker that sheds all but 8 requests at once fails no send, and is sent fewer', async () => {
    await using it = await open({ queues: 8, autoBatch: false });
    let [working, shed] = [0, 0];
    it.cluster.intercept(SENDS, async ({ reply, delay }) => {
      if (working >= 8) return (shed++, reply({ code: ResponseCode.SYSTEM_BUSY }));
      working++;
      await delay(1);
      working--;
    });
    const bodies = numbered('m', 2000);
    await Promise.all(bodies.map((body) => it.producer.send({ topic, body })));
    expect(it.stored().sort()).toEqual(bodies.sort());
    expect(shed).toBeGreaterThan(100);
    expect(shed).toBeLessThan(1000);
  });
});

describe('timeoutMs and signal', () => {
  test.concurrent('a waiting send that is aborted is never sent, and the others go on', async () => {
    await using it = await open();
    const send = (body, options) => it.producer.send({ topic, body, shardingKey: 'k' }, options);
    const held = it.hold();
    const stopping = new AbortController();
    const first = send('first');
    await until(() => held.requests.length > 0);
    const aborted = numbered('aborted', 20).map((body) => failureOf(send(body, { signal: stopping.signal })));
    const last = send('last');
    expect(getEventListeners(stopping.signal, 'abort')).toHaveLength(1);
    stopping.abort();
    expect(new Set(await Promise.all(aborted))).toEqual(new Set([stopping.signal.reason]));
    expect(await failureOf(send('too late', { signal: stopping.signal }))).toBe(stopping.signal.reason);
    it.release();
    await Promise.all([first, last]);
    expect(it.stored()).toEqual(['first', 'last']);
  });

  test.concurrent('an ordered send that times out fails those behind it, but not later ones', async () => {
    await using it = await open();
    const send = (body, options) => it.producer.send({ topic, body, shardingKey: 'k' }, options);
    const held = it.hold();
    const first = send('first');
    await until(() => held.requests.length > 0);
    const [timedOut, behind] = [failureOf(send('second', { timeoutMs: 20 })), failureOf(send('third'))];
    expect(await timedOut).toMatchObject({ code: 'TIMEOUT', message: expect.stringContaining('timeoutMs, 20') });
    const again = send('second again');
    it.release();
    await Promise.all([first, again]);
    expect(await behind).toBe(await timedOut);
    expect(it.stored()).toEqual(['first', 'second again']);
  });

  test.concurrent('a send that is aborted in flight gets no further attempt', async () => {
    await using it = await open();
    const stopping = new AbortController();
    const sends = it.cluster.intercept(SENDS, async ({ reply }) => {
      stopping.abort();
      reply({ code: ResponseCode.SYSTEM_BUSY });
    });
    await failureOf(it.producer.send({ topic, body: 'x' }, { signal: stopping.signal }));
    await it.producer.shutdown();
    expect({ sends: sends.requests.length, failed: it.producer.status().counters.failed }).toEqual({
      sends: 1,
      failed: 1,
    });
  });
});

describe('aroundSend', () => {
  test.concurrent('wraps every way of sending, may replace the messages, and sees the results', async () => {
    const calls = [];
    const aroundSend = async (messages, next, { method }) => {
      const results = await next(messages.map((message) => ({ ...message, properties: { span: method } })));
      calls.push(`${method} ${results.length}`);
      return 'ignored';
    };
    await using it = await open({ aroundSend, checkTransaction: () => 'UNKNOWN' });
    const { producer, cluster } = it;
    const message = { topic, body: 'x' };
    expect(await producer.send(message)).toMatchObject({ queueOffset: 0 });
    expect(await producer.send([message, message])).toMatchObject([{ queueOffset: 1 }, { queueOffset: 2 }]);
    await producer.sendOneway(message);
    await producer.sendInTransaction(message, () => undefined);
    const reply = producer.request(message, { timeoutMs: 30_000 });
    await until(() => calls.length === 5);
    await producer.reply(cluster.messages(topic)[5], { body: 'y' });
    expect(calls).toEqual(['send 1', 'send 2', 'sendOneway 0', 'sendInTransaction 1', 'request 1', 'reply 0']);
    const spans = [...cluster.messages(topic), await reply].map(({ properties }) => properties.span);
    expect(spans).toEqual(['send', 'send', 'send', 'sendOneway', 'sendInTransaction', 'request', 'reply']);
  });

  test.concurrent("cannot change a send's outcome, and a shutdown waits for it", async () => {
    const wrappers = {
      'throws first': () => Promise.reject(new Error('no')),
      'skips next': () => undefined,
      'drops a message': (next) => next([]),
      'hides a failure': (next) => next([{ topic, body: '' }]).catch(() => undefined),
      'throws afterwards': (next) => next().then(() => Promise.reject(new Error('no'))),
      'calls twice': (next) => Promise.all([next(), next()]),
      'is slow': (next) => until(() => it.producer.state === 'SHUTDOWN_ALREADY').then(() => next()),
    };
    const log = [];
    const logger = { ...patient.logger, warn: (_, message) => log.push(message) };
    await using it = await open({ aroundSend: ([{ body }], next) => wrappers[body](next), logger });
    const sends = Promise.allSettled(Object.keys(wrappers).map((body) => it.producer.send({ topic, body })));
    await it.producer.shutdown();
    expect((await sends).map(({ reason }) => reason?.code)).toEqual([
      ...['HOOK_FAILED', 'HOOK_FAILED', 'INVALID_ARGUMENT', 'INVALID_ARGUMENT'],
      ...Array(3),
    ]);
    expect(it.stored().sort()).toEqual(['calls twice', 'is slow', 'throws afterwards']);
    expect(log).toEqual([expect.stringContaining('aroundSend threw after')]);
  });
});

test.concurrent('a denial is a problem until a send gets through, and the status is plain JSON', async () => {
  await using it = await open();
  it.cluster.interceptOnce(SENDS, ({ reply }) => reply({ code: ResponseCode.NO_PERMISSION }));
  await failureOf(it.producer.send({ topic, body: 'x' }));
  const status = it.producer.status();
  expect(status).toMatchObject({ state: 'RUNNING', counters: { failed: 1 }, problems: [{ code: 'ACCESS_DENIED' }] });
  expect(JSON.parse(JSON.stringify(status))).toEqual(status);
  await it.producer.send({ topic, body: 'x' });
  expect(it.producer.status()).toMatchObject({ counters: { sent: 1 }, pendingMessages: 0 });
  await until(() => it.producer.status().problems.length === 0);
});
