import { isRefusal } from '../client/errors';
import { ResponseCode } from '../protocol/codes';
import { ProducerRequests } from '../protocol/producer-requests';
import { decodeRecallHandle, encodeRecallHandle, type RecallTarget } from '../protocol/recall-handle';
import { InvalidArgumentError, isRetriable, quote, RocketMQError } from '../support/errors';
import { fanOut } from '../support/fan-out';
import { refuse } from '../support/options';
import { Backoff } from '../support/time';
import type { ProducerCore } from './producer-core';

/** A broker keeps timed messages by the second in which they are due, and a recall acts on that second only. */
const SLOT_MS = 1000;

/** Cancels a timed message, and any copy of it that a retried send may have stored. */
export async function recall(core: ProducerCore, handle: unknown): Promise<void> {
  if (handle === undefined) {
    const when = 'A send gives one only for a message with delayMs or a future deliverAt, on RocketMQ 5.3.2 or later.';
    throw new InvalidArgumentError(`The recall handle is missing. ${when}`);
  }
  const target = typeof handle === 'string' ? decodeRecallHandle(handle.trim()) : undefined;
  if (!target) refuse('The recall handle', "the recallHandle of a send's result", handle);
  await recallOne(core, target);
  const copies = target.possibleCopies.flatMap(({ brokerName, spreadSeconds }) =>
    Array.from({ length: 2 * spreadSeconds + 1 }, (_, index) => ({
      ...target,
      brokerName,
      dueAt: target.dueAt + (index - spreadSeconds) * SLOT_MS,
    })),
  );
  await fanOut(copies, (copy) =>
    recallOne(core, copy).catch((error: unknown) => {
      if (!(error instanceof RocketMQError && error.code === 'RECALL_TOO_LATE')) throw error;
    }),
  );
}

/** A recall can be repeated safely, so a temporary failure is retried like a send. */
async function recallOne({ instance, config }: ProducerCore, target: RecallTarget): Promise<void> {
  const { routes, namespace, caller } = instance;
  const { producerGroup, sendMsgTimeoutMs: timeoutMs } = config;
  const topic = namespace.unwrap(target.topic);
  if (namespace.wrap(topic) !== target.topic) {
    throw new InvalidArgumentError(
      `The recall handle is for ${quote(topic)}, which is outside this producer's namespace.`,
    );
  }
  const recallHandle = encodeRecallHandle({ ...target, possibleCopies: [] });
  const backoff = new Backoff(100, 1000);
  for (let retries = config.retryTimesWhenSendFailed; ; retries--) {
    try {
      const options = { address: await routes.findMaster(target.brokerName, topic), timeoutMs };
      await caller.call(target.brokerName, ProducerRequests.recall, { producerGroup, topic, recallHandle }, options);
      return;
    } catch (cause) {
      const error = explain(cause, target);
      if (retries === 0 || !isRetriable(error)) throw error;
      await Promise.all([backoff.wait(), routes.lookUp(topic).catch(() => undefined)]);
    }
  }
}

function explain(cause: unknown, { brokerName, msgId, dueAt }: RecallTarget): unknown {
  const broker = quote(brokerName);
  if (isRefusal(cause, ResponseCode.NO_PERMISSION) && cause.message.includes('operation is forbidden')) {
    const message = `${broker} has recall turned off, which is the default. Set recallMessageEnable=true there.`;
    return new RocketMQError('NOT_SUPPORTED', message, { cause });
  }
  if (isRefusal(cause, ResponseCode.REQUEST_CODE_NOT_SUPPORTED)) {
    return new RocketMQError('NOT_SUPPORTED', `recall needs RocketMQ 5.3.2, and ${broker} is older.`, { cause });
  }
  if (isRefusal(cause, ResponseCode.ILLEGAL_OPERATION) && cause.message.includes('timestamp invalid')) {
    const message = `The message ${quote(msgId)} was due at ${new Date(dueAt).toISOString()}, so it cannot be recalled.`;
    return new RocketMQError('RECALL_TOO_LATE', message, { cause });
  }
  return cause;
}
