import { until } from '../../scripts/scenario';
import { bodiesOf, pushConsumer, received, started, startProducer } from '../client/clients.fixture';

/** Commits, rolls back and leaves to a check, with these connection options. `topic` has to exist. */
export async function exerciseTransactions(options, topic) {
  const consumer = pushConsumer({ ...options, consumerGroup: `${topic}-readers` }, topic);
  await using reader = await started(consumer);
  const checkTransaction = ({ body }) => (String(body) === 'rolled back' ? 'ROLLBACK' : 'COMMIT');
  await using producer = await startProducer({ ...options, producerGroup: `${topic}-senders`, checkTransaction });
  const outcomes = { 'rolled back': 'ROLLBACK', committed: 'COMMIT', checked: 'UNKNOWN' };
  for (const [body, outcome] of Object.entries(outcomes))
    await producer.sendInTransaction({ topic, body }, () => outcome);
  const bodies = () => [...new Set(bodiesOf(reader.seen))].sort();
  await until(
    () => bodies().length >= 2,
    () => `${bodies()} ${JSON.stringify(producer.status())}`,
    60_000,
  );
  expect({ bodies: bodies(), problems: producer.status().problems }).toEqual({
    bodies: ['checked', 'committed'],
    problems: [],
  });
}

/** Has one request answered, with these connection options. `topic` has to exist. */
export async function exerciseRequests(options, topic) {
  await using producer = await startProducer(options);
  const listener = (request) => producer.reply(request, { body: 'pong' });
  await using replier = await started(
    pushConsumer({ ...options, consumerGroup: `${topic}-readers` }, topic, { listener }),
  );
  const reply = await producer.request({ topic, body: 'ping' }, { timeoutMs: 30_000 });
  expect(bodiesOf([...(await received(replier, 1)), reply])).toEqual(['ping', 'pong']);
}
