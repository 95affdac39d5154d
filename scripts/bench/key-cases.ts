import { type Case, type CaseSet, JAVA_CLIENT, THIS_CLIENT } from './case';
import type { Work } from './job';
import { backlog, type Stage } from './stages';

/** Java runs one call for each of the 8 queues, so it gets only as many messages as it drains in a few seconds. */
const JAVA_COUNT = 8000;

const shorterForJava: Stage = (context) => {
  const { work, data } = context;
  return backlog(
    work.orderingKeys ? context : { ...context, data: { ...data, count: Math.min(data.count, JAVA_COUNT) } },
  );
};

const byKey = (name: string, title: string, count: number, orderingKeys: Work['orderingKeys']): Case => ({
  name,
  title: `${title} (Java: by queue)`,
  data: { count },
  stage: shorterForJava,
  work: { mode: 'orderly', waitMs: 5, concurrency: 500 },
  sides: [{ ...THIS_CLIENT, work: { orderingKeys } }, JAVA_CLIENT],
});

/** Order by key, beside Java's orderly consumer, which can only order by queue. Each key is in one of the 8 queues. */
export const KEY_CASES: CaseSet = {
  name: 'keys',
  title: 'Order by key, with a listener that waits 5 ms, 500 at once',
  cases: [
    byKey('keys-1000', '1,000 keys', 400_000, { perQueue: 125 }),
    byKey('keys-10000', '10,000 keys', 400_000, { perQueue: 1250 }),
    byKey('keys-skewed', '1,000 keys, skewed', 40_000, { perQueue: 125, skewed: true }),
  ],
};
