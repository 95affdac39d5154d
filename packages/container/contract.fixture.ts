import { spawn } from 'node:child_process';
import { once } from 'node:events';
import path from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  FatalListenerStartupError,
  ImmediateAcknowledgeError,
  ImmediateRequeueError,
  jsonConverter,
  ListenerExecutionFailedError,
  MessageConversionError,
  RejectAndDontRequeueError,
} from '.';
import { until } from '../../scripts/scenario/until';
import { createContainer, eventually, gate, numbers, PATIENCE_MS, sorted, startContainer } from './container.fixture';

/** Some queues or topics on a broker, which no other test uses. */
export interface Stage {
  readonly queues: string[];
  readonly sourceOptions: object;
  readonly source: unknown;
  /** The source of a second container beside the first, if it has to differ. */
  readonly secondSource?: unknown;
  /** Creates the queues, if the stage was asked for with `missing`. */
  create(): Promise<void>;
  publish(bodies: string[], options?: { queue?: string; headers?: Record<string, string> }): Promise<void>;
  deadLetters(): Promise<string[]>;
  /** How many messages a container that started now would get. None may be running. */
  backlog(): Promise<number>;
}

/** `partitions` is how many RocketMQ queues a topic has. The default of 1 keeps messages in order. */
export type NewStage = (options?: { queues?: number; partitions?: number; missing?: boolean }) => Promise<Stage>;

const fail = (error = new Error('boom')) => {
  throw error;
};

/** What a container does on every broker. */
export function containerContract(newStage: NewStage, requeueDelayMs: number) {
  /** Starts a container on a new stage, and then publishes. */
  async function run(bodies, options) {
    const stage = await newStage();
    const container = await startContainer({ source: stage.source, ...options });
    await stage.publish(bodies);
    return Object.assign(container, { stage });
  }

  /** Waits for these dead letters, stops, and checks that nothing is left. */
  async function expectEnd(container, deadLetters = []) {
    await eventually(async () => expect(sorted(await container.stage.deadLetters())).toEqual(deadLetters));
    await container.stop();
    await eventually(async () => expect(await container.stage.backlog()).toBe(0));
  }

  test.concurrent('one worker delivers in order, one call at a time, and acknowledges', async () => {
    const seen = [];
    const listener = async ({ payload }) => {
      seen.push(`start ${payload}`);
      await sleep(1);
      seen.push(`end ${payload}`);
    };
    await using container = await run(numbers(50), { listener });
    await eventually(() => expect(seen).toEqual(numbers(50).flatMap((n) => [`start ${n}`, `end ${n}`])));
    await expectEnd(container);
    expect(container.emitted()).toEqual(['started', 'stopped']);
    expect(container.logs).toEqual([]);
  });

  test.concurrent('several queues reach one listener, each delivery naming its queue and headers', async () => {
    const stage = await newStage({ queues: 2 });
    const seen = {};
    const listener = ({ queue, payload, headers, attempt, body }) =>
      (seen[queue] = [payload, headers.tenant, attempt, body.length]);
    await using _ = await startContainer({ source: stage.source, listener });
    const [a, b] = stage.queues;
    await stage.publish(['茶'], { queue: a, headers: { tenant: 'x y' } });
    await stage.publish(['b'], { queue: b });
    await eventually(() => expect(seen).toEqual({ [a]: ['茶', 'x y', 1, 3], [b]: ['b', undefined, 1, 1] }));
  });

  test.concurrent('workers are added and removed while running, and nothing is repeated', async () => {
    const seen = [];
    const [first, second] = [gate(), gate()];
    let hold = first;
    const listener = async ({ payload }) => {
      seen.push(payload);
      await hold;
    };
    await using container = await run(numbers(60), { listener, concurrentConsumers: 2, prefetchCount: 5 });
    await eventually(() => expect(container.status()).toMatchObject({ busyConsumers: 2, ready: true }));
    container.setConcurrentConsumers(12);
    await eventually(() => expect(seen).toHaveLength(12));
    container.setConcurrentConsumers(3);
    hold = second;
    first.open();
    await eventually(() => expect([seen.length, container.status().busyConsumers]).toEqual([15, 3]));
    second.open();
    await eventually(() => expect(sorted(seen)).toEqual(numbers(60)));
    await expectEnd(container);
    expect(container.emitted()).toEqual(['started', 'stopped']);
  });

  test.concurrent('MANUAL: prefetchCount caps unacknowledged deliveries, which can be settled later', async () => {
    const held = [];
    const options = { acknowledgeMode: 'MANUAL', concurrentConsumers: 2, prefetchCount: 3 };
    await using container = await run(numbers(12), { ...options, listener: (delivery) => held.push(delivery) });
    await eventually(() => expect(held).toHaveLength(6));
    await sleep(150);
    expect(held).toHaveLength(6);
    held[4].ack();
    await eventually(() => expect(held).toHaveLength(7));
    await eventually(() => {
      for (const { ack } of held) ack();
      expect(sorted(held.map(({ payload }) => payload))).toEqual(numbers(12));
    });
    await expectEnd(container);
  });

  test.concurrent('the first settlement wins', async () => {
    const seen = [];
    const listener = ({ payload, attempt, ack, nack }) => {
      seen.push(`${payload}${attempt}`);
      if (payload === 'a') ack();
      if (payload === 'b') nack({ requeue: false });
      if (payload === 'c' && attempt === 1) nack();
      ack();
      nack();
      fail();
    };
    await using container = await run(['a', 'b', 'c'], { listener });
    await eventually(() => expect(sorted(seen)).toEqual(['a1', 'b1', 'c1', 'c2']));
    await expectEnd(container, ['b']);
  });

  test.concurrent('NONE: a failure is reported, and the message does not come again', async () => {
    const errors = [];
    const options = { acknowledgeMode: 'NONE', listener: () => fail(), errorHandler: (error) => errors.push(error) };
    await using container = await run(numbers(3), options);
    await eventually(() => expect(errors).toHaveLength(3));
    await expectEnd(container);
  });

  test.concurrent.each(['AUTO', 'MANUAL'])('%s: a failure is reported, and requeued', async (acknowledgeMode) => {
    const cause = new Error('boom');
    const attempts = [];
    const errors = [];
    const listener = async ({ attempt, ack }) => (attempts.push(attempt) === 1 ? fail(cause) : ack());
    await using container = await run(['a'], { acknowledgeMode, listener, errorHandler: (e) => errors.push(e) });
    await eventually(() => expect(attempts).toEqual([1, 2]));
    expect(errors).toEqual([expect.any(ListenerExecutionFailedError)]);
    expect(errors[0].cause).toBe(cause);
    expect(errors[0].delivery.payload).toBe('a');
    await expectEnd(container);
  });

  test.concurrent.each([
    [true, ['ack', 'plain', 'plain', 'reject', 'requeue', 'requeue'], ['reject']],
    [false, ['ack', 'plain', 'reject', 'requeue', 'requeue'], ['plain', 'reject']],
  ])('errors and their causes overrule defaultRequeueRejected: %s', async (defaultRequeueRejected, calls, dead) => {
    const causes = {
      ack: new RejectAndDontRequeueError('outer', { cause: new ImmediateAcknowledgeError() }),
      reject: new RejectAndDontRequeueError('outer', { cause: new ImmediateRequeueError() }),
      requeue: new ImmediateRequeueError('outer', { cause: new RejectAndDontRequeueError() }),
    };
    const seen = [];
    const listener = ({ payload, attempt }) => {
      seen.push(payload);
      if (attempt === 1) fail(new Error('wrapped', { cause: causes[payload] }));
    };
    await using container = await run(['ack', 'plain', 'reject', 'requeue'], { listener, defaultRequeueRejected });
    await eventually(() => expect(sorted(seen)).toEqual(calls));
    await expectEnd(container, dead);
  });

  test.concurrent('retry tries in place, and only then does errorHandler hear of it and decide', async () => {
    const seen = [];
    await using container = await run(['heals', 'never', 'fine'], {
      retry: { maxAttempts: 3, backoffMs: 5 },
      listener: ({ payload, attempt }) => {
        seen.push(`${payload}${attempt}`);
        if (payload === 'never' || (payload === 'heals' && attempt === 1)) fail();
      },
      errorHandler: async ({ delivery }) => {
        seen.push(`handler ${delivery.payload}`);
        fail(new RejectAndDontRequeueError());
      },
    });
    const calls = ['heals1', 'heals2', 'never1', 'never2', 'never3', 'handler never', 'fine1'];
    await eventually(() => expect(seen).toEqual(calls));
    await expectEnd(container, ['never']);
  });

  test.concurrent('aroundConsume wraps each try, and cannot hide a failure', async () => {
    const seen = [];
    await using container = await run(['a'], {
      retry: { maxAttempts: 2, backoffMs: 0 },
      defaultRequeueRejected: false,
      listener: ({ attempt }) => seen.push(`call ${attempt}`) && fail(),
      aroundConsume: async ([{ payload }], next) => {
        seen.push(`before ${payload}`);
        await next().catch(() => seen.push('caught'));
      },
    });
    await expectEnd(container, ['a']);
    expect(seen).toEqual(['before a', 'call 1', 'caught', 'before a', 'call 2', 'caught']);
  });

  test.concurrent('a message that always fails neither spins nor holds up the others', async () => {
    const failedAt = [];
    const seen = [];
    const listener = ({ payload }) => (payload === 'bad' ? failedAt.push(Date.now()) && fail() : seen.push(payload));
    await using _ = await run(['bad', ...numbers(20)], { listener });
    await eventually(() => expect(failedAt.length).toBeGreaterThanOrEqual(3));
    expect(failedAt[2] - failedAt[0]).toBeGreaterThan(requeueDelayMs * 0.9);
    await eventually(() => expect(seen).toEqual(numbers(20)));
  });

  test.concurrent('a body that cannot be converted is a dead letter, and its batch goes on without it', async () => {
    const seen = [];
    const errors = [];
    const handled = gate();
    await using container = await run(['1', '{oops', '9007199254740993'], {
      converter: jsonConverter(),
      batchSize: 3,
      batchListener: (deliveries) => seen.push(...deliveries.map(({ payload }) => payload)),
      errorHandler: (error) => errors.push(error) && handled,
    });
    await eventually(() => expect(seen).toEqual([1, 9007199254740993n]));
    handled.open();
    expect(errors.map(({ cause, delivery }) => [cause, String(delivery.body)])).toEqual([
      [expect.any(MessageConversionError), '{oops'],
    ]);
    await expectEnd(container, ['{oops']);
  });

  test.concurrent('batches fill to batchSize, past prefetchCount, and the last comes on the timeout', async () => {
    const batches = [];
    const batchListener = (deliveries) => batches.push(deliveries.splice(0).map(({ payload }) => payload));
    const options = { batchListener, batchSize: 4, prefetchCount: 1, receiveTimeoutMs: 1500 };
    // Published first, so that a slow publisher cannot cut a batch short.
    const stage = await newStage();
    await stage.publish(numbers(10));
    await using container = await startContainer({ source: stage.source, ...options });
    await eventually(() => expect(batches).toEqual([numbers(4), numbers(4, 4), numbers(2, 8)]));
    await expectEnd(Object.assign(container, { stage }));
  });

  test.concurrent('when a batch fails, only what it left unsettled is tried again', async () => {
    const batches = [];
    const batchListener = (deliveries) => {
      batches.push(deliveries.map(({ payload }) => payload).join(''));
      deliveries[0].ack();
      fail();
    };
    const retry = { maxAttempts: 2, backoffMs: 0 };
    const options = { batchListener, batchSize: 4, receiveTimeoutMs: 30_000, retry, defaultRequeueRejected: false };
    await using container = await run(numbers(4), options);
    await expectEnd(container, ['2', '3']);
    expect(batches).toEqual(['0123', '123']);
  });

  test.concurrent('stop lets running calls finish and starts no more; a restart gets the rest once', async () => {
    const seen = [];
    const hold = gate();
    const listener = async ({ payload }) => {
      await hold;
      seen.push(payload);
    };
    await using container = await run(numbers(40), { listener, concurrentConsumers: 3 });
    await eventually(() => expect(container.status()).toMatchObject({ busyConsumers: 3, prefetched: 37 }));
    const stopping = container.stop();
    await sleep(50);
    expect(container.state).toBe('STOPPING');
    hold.open();
    await stopping;
    expect(seen).toHaveLength(3);
    await container.start();
    await eventually(() => expect(sorted(seen)).toEqual(numbers(40)));
    await expectEnd(container);
  });

  test.concurrent('stop gives up on a hung call, whose late failure cannot lose the message', async () => {
    const signals = [];
    const listener = async ({ signal }) => {
      if (signals.push(signal) === 1) await sleep(600_000, undefined, { signal });
    };
    await using container = await run(['a'], { listener, shutdownTimeoutMs: 100, defaultRequeueRejected: false });
    await eventually(() => expect(signals).toHaveLength(1));
    await container.stop();
    expect(signals[0].aborted).toBe(true);
    await container.start();
    await eventually(() => expect(signals).toHaveLength(2));
    await expectEnd(container);
    expect(signals[1].aborted).toBe(false);
  });

  test.concurrent('stop cuts a retry backoff short, and the message is requeued rather than rejected', async () => {
    let calls = 0;
    await using container = await run(['a'], {
      listener: () => ++calls === 1 && fail(),
      retry: { maxAttempts: 2, backoffMs: 600_000 },
      shutdownTimeoutMs: 600_000,
      defaultRequeueRejected: false,
    });
    await eventually(() => expect(calls).toBe(1));
    await container.stop();
    await container.start();
    await eventually(() => expect(calls).toBe(2));
    await expectEnd(container);
  });

  test.concurrent('a missing queue is fatal, unless missingQueuesFatal is off', async () => {
    const stage = await newStage({ missing: true });
    const seen = [];
    const options = { source: stage.source, listener: ({ payload }) => seen.push(payload), recoveryIntervalMs: 200 };
    const strict = createContainer(options);
    const error = await strict.start().catch((thrown) => thrown);
    expect(error).toBeInstanceOf(FatalListenerStartupError);
    expect(error.message).toContain(stage.queues[0]);
    expect(strict.state).toBe('STOPPED');

    await using _ = await startContainer({ ...options, missingQueuesFatal: false });
    await stage.create();
    await stage.publish(['a']);
    await eventually(() => expect(seen).toEqual(['a']));
  });

  test.concurrent('a rolling deploy under load loses nothing and repeats nothing', async () => {
    const stage = await newStage({ queues: 2, partitions: 4 });
    const seen = [];
    let pauseMs = 20;
    const start = (name, source = stage.source) =>
      startContainer({
        source,
        concurrentConsumers: 4,
        prefetchCount: 20,
        listener: async ({ payload }) => {
          if (pauseMs) await sleep(pauseMs + (payload % 10));
          seen.push({ name, payload });
        },
      });
    const hasWorked = (name) => eventually(() => expect(seen.some((entry) => entry.name === name)).toBe(true));
    await using old = await start('old');
    await stage.publish(numbers(1500), { queue: stage.queues[0] });
    await stage.publish(numbers(1500, 1500), { queue: stage.queues[1] });
    await hasWorked('old');
    await using next = await start('next', stage.secondSource);
    await hasWorked('next');
    await old.stop();
    pauseMs = 0;
    await eventually(() => expect(new Set(seen.map(({ payload }) => payload)).size).toBe(3000));
    await expectEnd(Object.assign(next, { stage }));
    expect(seen).toHaveLength(3000);
  });

  test.concurrent('kill -9 of the process under load loses nothing, and its successor exits by itself', async () => {
    const stage = await newStage({ partitions: 2 });
    const seen = new Set();
    const launch = (killAfter) => {
      const args = ['--import', 'tsx', path.join(__dirname, 'victim.fixture.ts'), JSON.stringify(stage.sourceOptions)];
      const child = spawn(process.execPath, [...args, String(killAfter)], { stdio: ['pipe', 'pipe', 'inherit'] });
      createInterface(child.stdout).on('line', (line) => seen.add(line));
      return Object.assign(child, { ended: once(child, 'close'), [Symbol.dispose]: () => child.kill('SIGKILL') });
    };
    await stage.publish(numbers(3000));
    using victim = launch(1500);
    expect([await victim.ended, seen.size]).toEqual([[null, 'SIGKILL'], 1500]);
    using successor = launch(Infinity);
    await eventually(() => expect(seen.size).toBe(3000));
    successor.stdin.end();
    expect(await successor.ended).toEqual([0, null]);
  });
}

/** The broker goes away and comes back while a container is working through a backlog. */
export async function expectRestartLosesNothing(stage: Stage, restart: () => Promise<void>) {
  const seen = new Set();
  let pauseMs = 100;
  await using container = await startContainer({
    source: stage.source,
    concurrentConsumers: 4,
    recoveryIntervalMs: 500,
    listener: async ({ payload }) => {
      if (pauseMs) await sleep(pauseMs);
      seen.add(payload);
    },
  });
  await stage.publish(numbers(4000));
  await eventually(() => expect(seen.size).toBeGreaterThan(20));
  await restart();
  expect(seen.size).toBeLessThan(4000);
  pauseMs = 0;
  await eventually(() => stage.publish(numbers(100, 4000)));
  const missing = () => numbers(4100).filter((body) => !seen.has(body));
  await until(
    () => missing().length === 0,
    () => {
      const events = new Set(container.events.map(({ name, error }) => `${name} ${error?.message ?? ''}`.trim()));
      const state = JSON.stringify({ ...container.status(), events: [...events] });
      return `${missing().length} missing bodies, from ${missing()[0]} to ${missing().at(-1)}. The container: ${state}`;
    },
    PATIENCE_MS,
  );
  expect(seen.size).toBe(4100);
  await eventually(() => expect(container.status()).toMatchObject({ state: 'RUNNING', ready: true }));
  return container.emitted();
}
