import { test } from 'node:test';
import { CASES } from './cases.fixture';

for (const [name, run] of Object.entries(CASES)) {
  test(name, { timeout: 40_000 }, (context) => {
    context.mock.timers.enable({ now: Date.UTC(2020, 0) });
    return run();
  });
}
