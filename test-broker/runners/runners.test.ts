import { execFile } from 'node:child_process';
import path from 'node:path';
import { promisify } from 'node:util';
import { CASES } from './cases.fixture';

/** Resolves only if the process ends by itself, with code 0. */
async function runNode(...args) {
  const options = { cwd: path.join(__dirname, '../..'), timeout: 50_000, env: { ...process.env, NO_COLOR: '1' } };
  const { stdout } = await promisify(execFile)(process.execPath, args, options).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}

describe("under Jest's fake timers", () => {
  beforeEach(() => void jest.useFakeTimers());
  afterEach(() => void jest.useRealTimers());
  for (const [name, run] of Object.entries(CASES)) test(name, run, 40_000);
});

test('the same passes under node:test with its fake timers, and no handle keeps the process alive', async () => {
  const output = await runNode('--import=tsx', '--test-reporter=tap', path.join(__dirname, 'node-test.fixture.ts'));
  expect(output).toContain('# pass 3');
});

test('the same passes under Vitest with its fake timers', async () => {
  const config = path.join(__dirname, 'vitest-config.fixture.ts');
  expect(await runNode('node_modules/vitest/vitest.mjs', 'run', '--config', config)).toMatch(/Tests +4 passed/);
});
