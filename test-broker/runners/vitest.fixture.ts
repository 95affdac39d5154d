import { afterEach, beforeEach, test, vi } from 'vitest';
import { CASES } from './cases.fixture';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());
for (const [name, run] of Object.entries(CASES)) test(name, run, 40_000);
