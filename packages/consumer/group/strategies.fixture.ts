import fc from 'fast-check';
import { compareQueues, queueKey } from '../../protocol/message-queue';

/** Sorted queues of one topic, on brokers with and without a room. */
export const queueLists = fc
  .uniqueArray(
    fc.record({
      topic: fc.constant('%RETRY%orders'),
      brokerName: fc.constantFrom('a@1', 'a@2', 'b@1', 'c@é', 'a@1@', 'a@', 'a@@1', 'a@1@2', '@1', 'a', 'B'),
      queueId: fc.nat(12),
    }),
    { minLength: 1, maxLength: 40, size: 'max', selector: queueKey },
  )
  .map((queues) => queues.map((queue) => ({ ...queue })).sort(compareQueues));

/** Ids that start with their room. */
export const clientId = fc
  .tuple(fc.constantFrom('a', 'b', 'd'), fc.string({ unit: 'grapheme', maxLength: 3 }))
  .map((parts) => parts.join(''));

/** A room is the first character of a name. */
export const byInitial = { brokerDeployIn: (queue) => queue.brokerName[0], consumerDeployIn: (id) => id[0] };
