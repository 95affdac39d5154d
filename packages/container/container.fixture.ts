import { SimpleMessageListenerContainer, textConverter } from '.';
import { until } from '../../scripts/scenario/until';

/** The strings "0" to "count - 1". */
export const numbers = (count, from = 0) => Array.from({ length: count }, (_, index) => String(from + index));

export const sorted = (bodies) => [...bodies].sort((a, b) => String(a).localeCompare(b, 'en', { numeric: true }));

export const PATIENCE_MS = 45_000;

/** Waits until the expectations in `check` hold. */
export function eventually(check) {
  const holds = async () => {
    await check();
    return true;
  };
  return until(holds, String(check), PATIENCE_MS);
}

/** A promise that the test resolves with `open()`. */
export function gate() {
  let open;
  return Object.assign(new Promise((resolve) => (open = resolve)), { open });
}

/** A container that reads text, and keeps what it logged and emitted. */
export function createContainer(options) {
  const logs = [];
  const events = [];
  const keep = (fields, message) => logs.push({ ...fields, message });
  const logger = { debug() {}, info() {}, warn: keep, error: keep };
  const container = new SimpleMessageListenerContainer({ converter: textConverter(), logger, ...options });
  for (const name of ['started', 'fault', 'recovered', 'fatal', 'stopped']) {
    container.on(name, (error) => events.push({ name, error }));
  }
  return Object.assign(container, { logs, events, emitted: () => events.map(({ name }) => name) });
}

export async function startContainer(options) {
  const container = createContainer(options);
  await container.start();
  return container;
}
