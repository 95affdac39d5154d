import { processError } from '@vitest/utils/error';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { checkMatchers } from '../../packages/protocol/matchers.fixture';
import { CASES } from './cases.fixture';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());
for (const [name, run] of Object.entries(CASES)) test(name, run, 40_000);
test('messages are compared and printed by their fields', () =>
  checkMatchers(expect, (error) => processError(error).diff));
