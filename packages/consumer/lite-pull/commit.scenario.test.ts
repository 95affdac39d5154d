import { execFile } from 'node:child_process';
import { stat } from 'node:fs';
import path from 'node:path';
import { Readable, Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { RequestCode, ResponseCode, until, useCluster } from '../../../scripts/scenario';
import { newStage, numbers, range, take } from './lite-pull.fixture';

const cluster = useCluster();
const scenario = test.concurrent;

function runPoller(mode, { topic, options }, more = {}) {
  const job = JSON.stringify({ mode, topic, options: { ...options, ...more } });
  return new Promise((resolve) => {
    const args = ['--import', 'tsx', path.join(__dirname, 'poller.fixture.ts'), job];
    execFile(process.execPath, args, { timeout: 50_000 }, (error, stdout) => resolve([error?.signal ?? error, stdout]));
  });
}

describe('commit', () => {
  scenario("a new group gets a young topic's backlog", async () => {
    await using consumer = await (await newStage(cluster, 5)).start({ consumeFromWhere: undefined });
    expect(numbers(await take(consumer, 5))).toEqual(range(0, 5));
  });

  scenario('what was polled and not committed comes again; a partial commit resumes from there', async () => {
    const stage = await newStage(cluster, 10);
    const first = await stage.start({ autoCommit: false });
    await take(first, 10);
    await first.poll(0);
    await first.shutdown();
    const second = await stage.start({ autoCommit: false });
    await second.commit((await take(second, 10)).slice(0, 4));
    await second.shutdown();
    await using third = await stage.start();
    expect([numbers(await take(third, 6)), first.faults, second.faults]).toEqual([range(4, 10), [], []]);
  });

  scenario('commit(messages) never passes an earlier message that is unfinished', async () => {
    await using consumer = await (await newStage(cluster, 10)).start({ autoCommit: false });
    const messages = [...(await take(consumer, 5)), ...(await take(consumer, 5))];
    await consumer.commit(messages.toSpliced(2, 1).reverse());
    expect(await consumer.committed(messages[0].messageQueue)).toBe(2);
    await consumer.commit(messages[2]);
    expect(await consumer.committed(messages[0].messageQueue)).toBe(10);
  });

  scenario('a refused commit rejects, and can be tried again', async () => {
    const [stage, faults] = [await newStage(cluster, 3), await cluster.faults()];
    await using consumer = await stage.start({ namesrvAddr: faults.namesrvAddr, autoCommit: false });
    await take(consumer, 3);
    faults.intercept(RequestCode.UPDATE_CONSUMER_OFFSET, ({ reply }) =>
      reply({ code: ResponseCode.SYSTEM_ERROR, remark: 'disk full' }),
    );
    await expect(consumer.commit()).rejects.toThrow('disk full');
    await faults.heal();
    await consumer.commit();
    expect(await stage.committed()).toEqual([3]);
  });

  scenario('shutdown() commits the last poll, and `await using` does not', async () => {
    const stage = await newStage(cluster, 10);
    {
      await using consumer = await stage.start();
      await take(consumer, 3);
      await take(consumer, 3);
    }
    expect(await stage.committed()).toEqual([3]);
    const consumer = await stage.start();
    await take(consumer, 4);
    await consumer.shutdown();
    expect(await stage.committed()).toEqual([7]);
  });

  scenario.each([
    ['an awaited commit survives kill -9', 'kill after commit', { autoCommit: false }],
    ['kill -9 during the work on a poll loses none of it', 'kill during work', {}],
  ])('%s', async (_, mode, options) => {
    const stage = await newStage(cluster, 30);
    expect(await runPoller(mode, stage, options)).toEqual(['SIGKILL', '']);
    await using successor = await stage.start();
    expect(numbers(await take(successor, 20))).toEqual(range(10, 30));
  });

  scenario('shutdown() in a signal handler waits for the work on the last poll', async () => {
    const stage = await newStage(cluster, 30);
    expect(await runPoller('terminate during work', stage)).toEqual([null, '0 1 2 3 4 5 6 7 8 9 ']);
    expect(await stage.committed()).toEqual([10]);
  });

  scenario('shutdown() in a handler of uncaught errors does not commit the poll whose work threw', async () => {
    const stage = await newStage(cluster, 30);
    expect(await runPoller('throw during work', stage, { drainTimeoutMs: 200 })).toEqual([null, '']);
    expect(await stage.committed()).toEqual([10]);
  });
});

describe.each([
  ['a timer', setTimeout],
  ['a tick', process.nextTick],
  ['an I/O callback', (callback) => stat(__filename, callback)],
])('shutdown() from %s, during the work on a poll,', (_, schedule) => {
  async function interrupted(options?) {
    const stage = await newStage(cluster, 10);
    const consumer = await stage.start(options);
    await take(consumer, 4);
    const { down } = await new Promise((resolve) => schedule(() => resolve({ down: consumer.shutdown() })));
    return { consumer, down, committed: stage.committed };
  }

  scenario.each(['poll', 'commit', 'shutdown'])("commits it at the loop's next %s(), and no sooner", async (next) => {
    const { consumer, down, committed } = await interrupted();
    await sleep(200);
    expect(await committed()).toEqual([0]);
    await consumer[next]();
    await down;
    expect([await committed(), consumer.faults]).toEqual([[4], []]);
  });

  scenario('leaves it to come again if the work never ends', async () => {
    const { consumer, down, committed } = await interrupted({ drainTimeoutMs: 200 });
    await down;
    expect([await committed(), consumer.faults]).toEqual([[0], ['DRAIN_TIMEOUT']]);
  });
});

describe('for await', () => {
  scenario('the message at which a loop is left comes again, in a later loop or after a restart', async () => {
    const stage = await newStage(cluster, 10);
    const consumer = await stage.start();
    const seen = [];
    const loopUntil = async (last) => {
      for await (const { queueOffset } of consumer)
        if (seen.push(queueOffset) && queueOffset === last) throw new Error('failed');
    };
    await expect(loopUntil(2)).rejects.toThrow('failed');
    await expect(loopUntil(4)).rejects.toThrow('failed');
    await consumer.commit();
    for await (const { queueOffset } of consumer) if (seen.push(queueOffset) && queueOffset === 6) break;
    await consumer.shutdown();
    expect([seen, await stage.committed(), consumer.faults]).toEqual([[0, 1, 2, 2, 3, 4, 5, 6], [6], []]);
  });

  scenario('shutdown() waits for the current message, commits it and ends the loop', async () => {
    const stage = await newStage(cluster, 10);
    const consumer = await stage.start();
    let down;
    for await (const { queueOffset } of consumer) {
      if (queueOffset < 3) continue;
      down = consumer.shutdown();
      await sleep(200);
      expect((await stage.committed())[0]).toBeLessThan(4);
    }
    await down;
    expect([await stage.committed(), consumer.faults]).toEqual([[4], []]);
  });

  scenario.each([
    [true, [1], []],
    [false, [0], ['DRAIN_TIMEOUT']],
  ])('awaiting shutdown() inside the loop ends, and loses nothing (commit first: %s)', async (commit, ...outcome) => {
    const stage = await newStage(cluster, 10);
    const consumer = await stage.start({ drainTimeoutMs: 200 });
    for await (const message of consumer) {
      if (commit) await consumer.commit(message);
      await consumer.shutdown();
    }
    expect([await stage.committed(), consumer.faults]).toEqual(outcome);
  });
});

describe('streams', () => {
  const sinkOf = (write) =>
    new Writable({ objectMode: true, write: (message, _, done) => void write(message).then(() => done(), done) });
  async function* relay(source) {
    for await (const message of source) yield message;
  }

  scenario.each([
    ['Readable.from', (consumer) => [Readable.from(consumer)]],
    ['pipeline', (consumer) => [consumer]],
    ['a generator stage', (consumer) => [consumer, relay]],
    ['Readable.from over 8 generators', (consumer) => [Readable.from(range(0, 8).reduce(relay, consumer))]],
  ])('at default settings a failing sink loses nothing that was read ahead: %s', async (_, stages) => {
    const stage = await newStage(cluster, 1500);
    const consumer = await stage.start();
    const sink = sinkOf(async ({ queueOffset }) => {
      await nextTurn();
      if (queueOffset < 1200) return;
      await sleep(200);
      expect(consumer.status().counters.consumed).toBeLessThan(1250);
      throw new Error('The sink failed.');
    });
    await expect(pipeline(...stages(consumer), sink)).rejects.toThrow('The sink failed.');
    await consumer.shutdown();
    const [offset] = await stage.committed();
    expect([offset > 0, offset <= 1200, consumer.faults]).toEqual([true, true, []]);
  });

  test('a stream is recognised in a program that has turned stack traces off', async () => {
    const stage = await newStage(cluster, 50);
    const consumer = await stage.start();
    const limit = jest.replaceProperty(Error, 'stackTraceLimit', 0);
    const stream = Readable.from(consumer);
    expect(Error.stackTraceLimit).toBe(0);
    limit.restore();
    for await (const { queueOffset } of stream) if (queueOffset === 40) break;
    await consumer.shutdown();
    expect(await stage.committed()).toEqual([0]);
  });

  scenario.each([true, false])(
    'a sink that commits repeats nothing after a shutdown (autoCommit: %s)',
    async (autoCommit) => {
      const stage = await newStage(cluster, 200);
      const consumer = await stage.start({ autoCommit });
      const written = [];
      const sink = sinkOf(async (message) => {
        written.push(await sleep(5, message.queueOffset));
        await consumer.commit(message);
      });
      const piped = pipeline(Readable.from(consumer), sink);
      await until(() => written.length > 5);
      await Promise.all([consumer.shutdown(), piped]);
      expect([written, consumer.faults]).toEqual([range(0, (await stage.committed())[0]), []]);
    },
  );
});
