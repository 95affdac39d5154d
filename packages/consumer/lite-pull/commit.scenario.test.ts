import { execFile } from 'node:child_process';
import path from 'node:path';
import { Readable, Transform, Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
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
    await first[Symbol.asyncDispose]();
    const second = await stage.start({ autoCommit: false });
    await second.commit((await take(second, 10)).slice(0, 4));
    await second[Symbol.asyncDispose]();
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

  scenario.each([
    ['an awaited commit survives kill -9', 'kill after commit', { autoCommit: false }],
    ['kill -9 during the work on a poll loses none of it', 'kill during work', {}],
  ])('%s', async (_, mode, options) => {
    const stage = await newStage(cluster, 30);
    expect(await runPoller(mode, stage, options)).toEqual(['SIGKILL', '']);
    await using successor = await stage.start();
    expect(numbers(await take(successor, 20))).toEqual(range(10, 30));
  });
});

describe('shutdown() with autoCommit', () => {
  scenario.each(['shutdown', Symbol.asyncDispose])('%s leaves the last poll, at once, and says so', async (stop) => {
    const stage = await newStage(cluster, 10);
    const consumer = await stage.start({ drainTimeoutMs: 600_000 });
    await take(consumer, 3);
    await take(consumer, 3);
    await consumer[stop]();
    expect(await stage.committed()).toEqual([3]);
    expect(consumer.warnings).toEqual([expect.stringContaining('call commit() before shutdown()')]);
  });

  scenario.each([
    ['commit()', (consumer) => consumer.commit()],
    ['another poll', (consumer) => consumer.poll(0)],
    ['ack', (consumer, messages) => messages.forEach((message) => consumer.ack(message))],
  ])('repeats nothing after %s', async (_, finish) => {
    const stage = await newStage(cluster, 4);
    const consumer = await stage.start();
    await finish(consumer, await take(consumer, 4));
    await consumer.shutdown();
    expect([await stage.committed(), consumer.warnings]).toEqual([[4], []]);
  });

  scenario('a commit() in onRevoked does not cover the poll that was cut short', async () => {
    const stage = await newStage(cluster, 10);
    const onRevoked = jest.fn(() => consumer.commit());
    const consumer = await stage.start({ onRevoked });
    await take(consumer, 3);
    await take(consumer, 3);
    await consumer.shutdown();
    expect([await stage.committed(), onRevoked.mock.calls.length]).toEqual([[3], 1]);
  });

  scenario('a signal handler that awaits something first does not commit the poll under work', async () => {
    const stage = await newStage(cluster, 30);
    expect(await runPoller('terminate during work', stage)).toEqual([null, '']);
    expect(await stage.committed()).toEqual([10]);
  });
});

describe('ack', () => {
  const manual = { autoCommit: false };

  scenario('is stored by itself, and never passes a message that is not done', async () => {
    const stage = await newStage(cluster, 5);
    await using consumer = await stage.start(manual);
    const messages = await take(consumer, 5);
    for (const index of [4, 0, 0, 1, 3]) consumer.ack(messages[index]);
    await stage.untilCommitted([2]);
    consumer.ack(messages[2]);
    await stage.untilCommitted([5]);
  });

  scenario('shutdown() waits for it, and stores what came before drainTimeoutMs ran out', async () => {
    const stage = await newStage(cluster, 5);
    const consumer = await stage.start({ ...manual, drainTimeoutMs: 2000 });
    const messages = await take(consumer, 5);
    const down = consumer.shutdown();
    await sleep(100);
    for (const message of messages.slice(0, 3)) consumer.ack(message);
    await down;
    consumer.ack(messages[3]);
    expect([await stage.committed(), consumer.faults]).toEqual([[3], ['DRAIN_TIMEOUT']]);
  });

  scenario('counts before a seek, and is ignored after it', async () => {
    const stage = await newStage(cluster, 10);
    const consumer = await stage.start(manual);
    const messages = await take(consumer, 2);
    consumer.ack(messages[0]);
    await consumer.seek(stage.queue, 8);
    consumer.ack(messages[1]);
    await consumer.shutdown();
    expect(await stage.committed()).toEqual([1]);
  });

  scenario('a handover waits for it', async () => {
    const stage = await newStage(cluster, 5);
    await using first = await stage.start({ ...manual, instanceName: 'ack-z' });
    const messages = await take(first, 3);
    await using next = await stage.start({ instanceName: 'ack-a' });
    await until(() => first.status().queues[0].state === 'releasing');
    for (const message of messages) first.ack(message);
    expect([numbers(await take(next, 2)), first.faults]).toEqual([[3, 4], []]);
  });

  scenario("refuses what is not a message, and another consumer's message", async () => {
    const stage = await newStage(cluster, 1);
    await using one = await stage.start(manual);
    await using other = await stage.start({ ...manual, consumerGroup: cluster.newGroup() });
    const [message] = await take(one, 1);
    for (const wrong of [undefined, [message], { ...message }]) expect(() => one.ack(wrong)).toThrow('were polled');
    expect(() => other.ack(message)).toThrow('another consumer');
    await expect(other.commit(message)).rejects.toThrow('another consumer');
    expect(one.status().queues[0].consumedOffset).toBe(0);
  });
});

describe('for await', () => {
  const manual = { autoCommit: false, drainTimeoutMs: 600_000 };

  scenario('is refused under autoCommit, in a stream too', async () => {
    await using consumer = await (await newStage(cluster, 1)).start();
    expect(() => consumer[Symbol.asyncIterator]()).toThrow('autoCommit: false');
    expect(() => Readable.from(consumer)).toThrow('ack(message)');
  });

  scenario('the message at which a loop is left comes again, in a later loop, poll or owner', async () => {
    const stage = await newStage(cluster, 10);
    const consumer = await stage.start(manual);
    const seen = [];
    const loopUntil = async (last) => {
      for await (const message of consumer) {
        if (seen.push(message.queueOffset) && message.queueOffset === last) throw new Error('failed');
        consumer.ack(message);
      }
    };
    await expect(loopUntil(2)).rejects.toThrow('failed');
    await expect(loopUntil(4)).rejects.toThrow('failed');
    expect(numbers(await take(consumer, 1))).toEqual([4]);
    await consumer.commit();
    await expect(loopUntil(6)).rejects.toThrow('failed');
    await consumer.shutdown();
    expect([seen, await stage.committed(), consumer.faults]).toEqual([[0, 1, 2, 2, 3, 4, 5, 6], [6], []]);
  });

  scenario("leaving one of two loops does not repeat the other's message", async () => {
    const stage = await newStage(cluster, 10);
    await using consumer = await stage.start(manual);
    const other = consumer[Symbol.asyncIterator]();
    await other.next();
    for await (const message of consumer) {
      consumer.ack(message);
      break;
    }
    expect((await other.next()).value.queueOffset).toBe(2);
  });

  scenario('shutdown() in a signal handler waits for the ack of the current message', async () => {
    const stage = await newStage(cluster, 30);
    expect(await runPoller('terminate a loop', stage, manual)).toEqual([null, '0 1 2 3 ']);
    expect(await stage.committed()).toEqual([4]);
  });

  scenario('shutdown() may be awaited inside the loop, after the ack', async () => {
    const stage = await newStage(cluster, 10);
    const consumer = await stage.start(manual);
    for await (const message of consumer) {
      consumer.ack(message);
      await consumer.shutdown();
    }
    expect([await stage.committed(), consumer.faults]).toEqual([[1], []]);
  });
});

describe('streams', () => {
  const sinkOf = (write) =>
    new Writable({ objectMode: true, write: (message, _, done) => void write(message).then(() => done(), done) });

  scenario('a failing sink loses nothing, however far a filter has read ahead', async () => {
    const stage = await newStage(cluster, 1500);
    const consumer = await stage.start({ autoCommit: false });
    const filter = new Transform({
      objectMode: true,
      transform(message, _, done) {
        if (message.queueOffset % 500 === 0) return done(null, message);
        consumer.ack(message);
        done();
      },
    });
    const sink = sinkOf(async () => {
      await until(() => consumer.status().counters.consumed === 1500);
      throw new Error('The sink failed.');
    });
    await expect(pipeline(Readable.from(consumer), filter, sink)).rejects.toThrow('The sink failed.');
    await consumer[Symbol.asyncDispose]();
    expect([await stage.committed(), consumer.faults]).toEqual([[0], []]);
  });

  scenario.each(['ack', 'commit'])('a sink that calls %s repeats nothing after a shutdown', async (finish) => {
    const stage = await newStage(cluster, 200);
    const consumer = await stage.start({ autoCommit: false });
    const written = [];
    const sink = sinkOf(async (message) => {
      written.push(await sleep(5, message.queueOffset));
      await consumer[finish](message);
    });
    const piped = pipeline(Readable.from(consumer), sink);
    await until(() => written.length > 5);
    await Promise.all([consumer.shutdown(), piped]);
    expect([written, consumer.faults]).toEqual([range(0, (await stage.committed())[0]), []]);
  });
});
