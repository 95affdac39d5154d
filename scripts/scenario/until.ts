import { now, sleep } from '../../packages/support/time';

/**
 * Polls until `condition` gives something truthy, and gives that. A condition that throws counts as not met yet.
 * @param what what is awaited, for the error. A function is called at the timeout, so it can tell the state.
 */
export async function until<T>(
  condition: () => T | Promise<T>,
  what: string | (() => string) = String(condition),
  timeoutMs = 30_000,
): Promise<Exclude<T, false | undefined | null>> {
  const started = now();
  for (let cause: unknown; ;) {
    try {
      const value = await condition();
      if (value) return value as Exclude<T, false | undefined | null>;
      cause = undefined;
    } catch (error) {
      cause = error;
    }
    if (now() - started > timeoutMs) {
      throw new Error(`Waited ${timeoutMs} ms for ${typeof what === 'string' ? what : what()}.`, { cause });
    }
    await sleep(Math.min(50, 2 + (now() - started) / 20));
  }
}
