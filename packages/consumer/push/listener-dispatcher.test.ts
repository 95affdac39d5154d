import { until } from '../../../scripts/scenario/until';
import { ListFeed } from '../../dispatch/list-feed';
import { ListenerDispatcher } from './listener-dispatcher';

test('a feed that is aborted just after its listener threw costs no worker', async () => {
  const seen = [];
  const dispatcher = new ListenerDispatcher({
    config: { consumeConcurrency: 1, consumeMessageBatchMaxSize: 1, consumeTimeoutMs: 1000, stalledAfterMs: 1000 },
    health: { warn() {}, emit: () => queueMicrotask(() => first.abort()) },
    listener: ([{ msgId }]) => {
      if (seen.push(msgId) === 1) throw new Error('boom');
    },
  });
  const [first, second] = ['first', 'second'].map((key) => new ListFeed(key, dispatcher, () => {}));
  first.push({ msgId: 'a' });
  await until(() => first.stopped, 'the abort');
  expect(dispatcher.mayBegin()).toBe(true);
  second.push({ msgId: 'b' });
  await until(() => seen.includes('b'), 'the next message');
});
