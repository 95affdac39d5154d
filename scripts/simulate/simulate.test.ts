import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import path from 'node:path';

jest.setTimeout(240_000);

/** The simulation watches its process for unhandled errors, so it gets one of its own. */
function simulate(...args: string[]): Promise<{ status: unknown; output: string }> {
  const command = ['--import', 'tsx', path.join(__dirname, 'main.ts'), ...args];
  return new Promise((resolve) => {
    execFile(process.execPath, command, { maxBuffer: 2 ** 28 }, (error, output, errors) =>
      resolve({ status: error ? error.code : 0, output: output + errors }),
    );
  });
}

const digestOf = async (...args: string[]) => /^digest (\w{40})$/m.exec((await simulate(...args)).output)[1];

test('a fixed set of seeds breaks no guarantee', async () => {
  const result = await simulate('--seed', '1', '--runs', '8');
  expect(result).toEqual({ status: 0, output: expect.stringMatching(/^8 runs from seed 1, 0 failed/) });
});

test('a seed gives the same run in a fresh process, after another run, and with a trace', async () => {
  const first = await digestOf('--seed', '3');
  const second = await digestOf('--seed', '4', '--trace', 'p1');
  const both = await digestOf('--seed', '3', '--runs', '2');
  expect(first).not.toBe(second);
  expect(both).toBe(createHash('sha1').update(first).update(second).digest('hex'));
});

test('a client that drops and repeats messages, and leaves a timer, is caught', async () => {
  const [real, root] = [path.resolve(__dirname, '../../packages'), await mkdtemp(path.join(tmpdir(), 'simulate-'))];
  const from = (file: string) => `from ${JSON.stringify(path.join(real, file))};`;
  await mkdir(path.join(root, 'packages/consumer/push'), { recursive: true });
  for (const file of ['container', 'consumer/push/default-mq-push-consumer-impl']) {
    await writeFile(path.join(root, `packages/${file}.ts`), `export * ${from(file)}`);
  }
  await writeFile(
    path.join(root, 'packages/index.ts'),
    `export * ${from('index')}
    import { DefaultMQPushConsumer as Real } ${from('index')}
    import { setInterval } ${from('support/timers')}
    export class DefaultMQPushConsumer extends Real {
      registerMessageListener(listener) {
        setInterval(() => {}, 12345);
        super.registerMessageListener(async (messages, context) => {
          if (messages[0].queueOffset % 5 !== 1) await listener(messages, context);
          if (messages[0].queueOffset % 5 === 2) await listener(messages, context);
        });
      }
    }`,
  );
  const { status, output } = await simulate('--seed', '1', '--runs', '8', '--client', root);
  await rm(root, { recursive: true });

  expect(status).toBe(1);
  expect(output).toMatch(/LOST +g\d.* committed \d+ before it had finished/);
  expect(output).toMatch(/REPEAT +p\d.* again, with no listed cause/);
  expect(output).toMatch(/LEFTOVER +After its shutdown, p\d.* a timer of 12345 ms/);
  expect(output).toMatch(/Replay: npm run simulate -- --seed \d --faults none/);
});
