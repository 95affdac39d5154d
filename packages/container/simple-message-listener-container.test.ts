import { setImmediate as nextTurn } from 'node:timers/promises';
import pino from 'pino';
import { FatalListenerStartupError, ImmediateRequeueError, jsonConverter, SimpleMessageListenerContainer } from '.';
import { ListFeed } from '../dispatch/list-feed';
import { createContainer, eventually, gate, numbers, startContainer } from './container.fixture';

const WORDS = { ack: 'ack', retry: 'requeue', undecodable: 'unconvertible' };

/** A source that the test drives by hand, for what no broker can be made to do on cue. */
function handSource(connect = async () => []) {
  const source = {
    queues: ['q'],
    settled: [],
    sessions: 0,
    reader: {
      body: (text) => Buffer.from(text),
      headers: () => ({}),
      queue: () => 'q',
      messageId: () => 'id',
      earlierDeliveries: () => 0,
    },
    open(host) {
      source.sessions++;
      source.send = (messages) => {
        const feed = new ListFeed(String(messages), host.dispatcher, (text, { kind, reason }) => {
          if (kind !== 'release') source.settled.push(`${WORDS[reason ?? kind]} ${text}`);
        });
        for (const message of messages) feed.push(message);
      };
      return { ready: true, connect, close: (drained) => drained };
    },
  };
  return source;
}

const listener = () => {};

describe('options', () => {
  test.each([
    [{ source: undefined }, /source must be what rocketMQSource/],
    [{ prefetch: 5 }, /Write prefetchCount/],
    [{ shutdownTimeout: 5 }, /Did you mean shutdownTimeoutMs/],
    [{ concurrentConsumers: 0 }, /concurrentConsumers must be a whole number from 1/],
    [{ acknowledgeMode: 'CLIENT' }, /AUTO, MANUAL, NONE/],
    [{ batchSize: 5 }, /batchSize needs batchListener/],
    [{ batchListener: listener }, /not both/],
    [{ listener: undefined, batchListener: listener }, /batchListener needs batchSize/],
    [{ retry: { attempts: 3 } }, /retry has no option "attempts"/],
    [{ converter: jsonConverter }, /Write jsonConverter\(\)/],
  ])('%p is refused', (options, message) => {
    expect(() => new SimpleMessageListenerContainer({ source: handSource(), listener, ...options })).toThrow(message);
  });
});

describe('lifecycle', () => {
  test('a container with no listener does not start', async () => {
    await expect(createContainer({ source: handSource() }).start()).rejects.toThrow(FatalListenerStartupError);
  });

  test('overlapping starts and stops end in the state asked for last', async () => {
    const source = handSource();
    const container = createContainer({ source, listener });
    await Promise.all([container.start(), container.start()]);
    await Promise.all([container.stop(), container.stop(), container.start()]);
    expect({ state: container.state, sessions: source.sessions }).toEqual({ state: 'RUNNING', sessions: 2 });
    const [, start] = await Promise.allSettled([container.stop(), container.start(), container.stop()]);
    expect({ state: container.state, code: start.reason.code }).toEqual({ state: 'STOPPED', code: 'START_CANCELLED' });
    expect(container.emitted()).toEqual(['started', 'stopped', 'started', 'stopped']);
  });

  test.each(['stop', 'signal'])('start keeps trying, logs an outage once, and ends on %s', async (how) => {
    const source = handSource(() => Promise.reject(new Error('down')));
    const container = createContainer({ source, listener, recoveryIntervalMs: 10 });
    const controller = new AbortController();
    const outcome = container.start({ signal: controller.signal }).catch(({ code }) => code);
    await eventually(() => expect(container.events.length).toBeGreaterThan(3));
    expect(container.status()).toMatchObject({ state: 'STARTING', ready: false });
    await (how === 'stop' ? container.stop() : controller.abort());
    expect({ code: await outcome, state: container.state }).toEqual({ code: 'START_CANCELLED', state: 'STOPPED' });
    expect(container.logs).toHaveLength(1);
  });

  test('stop does not wait for a connect that hangs', async () => {
    const container = createContainer({ source: handSource(gate), listener });
    const [start] = await Promise.allSettled([container.start(), container.stop()]);
    expect({ state: container.state, code: start.reason.code }).toEqual({ state: 'STOPPED', code: 'START_CANCELLED' });
  });

  test('event listeners that throw or reject are logged, and break nothing', async () => {
    const container = createContainer({ source: handSource(), listener });
    container.on('started', () => Promise.reject(new Error('late'))).on('stopped', () => JSON.parse(''));
    await container.start();
    await container.stop();
    await eventually(() => expect(container.logs.map(({ event }) => event).sort()).toEqual(['started', 'stopped']));
  });

  test('stop waits for a MANUAL acknowledgement that comes after the call', async () => {
    const source = handSource();
    const got = gate();
    const container = await startContainer({ source, acknowledgeMode: 'MANUAL', listener: got.open });
    source.send(['a']);
    const { ack } = await got;
    const stopping = container.stop();
    await nextTurn();
    ack();
    await stopping;
    expect({ settled: source.settled, logs: container.logs }).toEqual({ settled: ['ack a'], logs: [] });
  });
});

describe('dispatch', () => {
  test('a backlog starves neither another feed nor the event loop', async () => {
    const source = handSource();
    const seen = [];
    const spin = ({ payload }) => {
      for (const end = Date.now() + 2; Date.now() < end;);
      seen.push(payload);
    };
    await using _ = await startContainer({ source, listener: spin });
    source.send(numbers(500));
    source.send(['other']);
    for (let turn = 0; turn < 3; turn++) await nextTurn();
    expect(seen[1]).toBe('other');
    expect(seen.length).toBeLessThan(50);
  });

  test('a converter may be async, and may ask for a requeue', async () => {
    const source = handSource();
    const batches = [];
    await using _ = await startContainer({
      source,
      converter: async (body, { queue }) => {
        if (String(body) === 'bad') throw new Error('no schema');
        if (String(body) === 'later') throw new ImmediateRequeueError();
        return `${queue}:${body}`;
      },
      batchSize: 4,
      batchListener: (deliveries) => batches.push(deliveries.map(({ payload }) => payload)),
    });
    source.send(['a', 'bad', 'later', 'b']);
    await eventually(() => expect(source.settled).toEqual(['unconvertible bad', 'requeue later', 'ack a', 'ack b']));
    expect(batches).toEqual([['q:a', 'q:b']]);
  });

  test('anything may be thrown, by errorHandler too, and the message is still requeued', async () => {
    const source = handSource();
    const loop = new Error('loop');
    loop.cause = loop;
    const thrown = [undefined, null, 'text', Object.create(null), loop];
    await using container = await startContainer({
      source,
      listener: ({ payload }) => Promise.reject(thrown[payload]),
      errorHandler: () => JSON.parse(''),
    });
    source.send(numbers(5));
    await eventually(() => expect(source.settled).toEqual(numbers(5).map((n) => `requeue ${n}`)));
    expect(container.logs).toHaveLength(5);
  });

  test('no body reaches the log, although errors quote it', async () => {
    const source = handSource();
    const lines = [];
    const logger = pino({}, { write: (line) => lines.push(line) });
    const listener = ({ payload }) => Promise.reject(new RangeError(payload));
    await using _ = await startContainer({ source, logger, converter: jsonConverter(), listener });
    source.send(['s3cret', '"s3cret"']);
    await eventually(() =>
      expect(lines.map((line) => JSON.parse(line).errorType)).toEqual(['SyntaxError', 'RangeError']),
    );
    expect(lines.join()).not.toContain('s3cret');
  });

  test('a logger that throws stops no message', async () => {
    const source = handSource();
    const broken = () => JSON.parse('');
    const logger = { debug: broken, info: broken, warn: broken, error: broken };
    await using _ = await startContainer({ source, logger, listener: broken });
    source.send(['a', 'b']);
    await eventually(() => expect(source.settled).toEqual(['requeue a', 'requeue b']));
  });
});

test('a conversion that outlasts stop() reaches no listener', async () => {
  const [source, converting, converted, late] = [handSource(), gate(), gate(), jest.fn()];
  const converter = () => {
    converting.open();
    return converted;
  };
  const container = await startContainer({ source, converter, listener: late, shutdownTimeoutMs: 1 });
  source.send(['a']);
  await converting;
  await container.stop();
  converted.open();
  await nextTurn();
  expect(late).not.toHaveBeenCalled();
  expect(source.settled).toEqual([]);
});
