/** What a broker's or proxy's refusal of a send means. Several causes share a code, so the wording decides. */
import { BrokerError, isRefusal } from '../client/errors';
import { ResponseCode } from '../protocol/codes';
import { RocketMQError } from '../support/errors';

/** Nothing was stored, so another attempt makes no duplicate. */
export const isBusy = (error: unknown): boolean => isRefusal(error, ResponseCode.SYSTEM_BUSY);

/** The topic has fewer queues than the route that the producer has. */
export function isMissingQueue(error: unknown): boolean {
  const isInvalid = isRefusal(error, ResponseCode.INVALID_PARAMETER, ResponseCode.SYSTEM_ERROR);
  return isInvalid && /queueId\[\d+\] is illegal/.test(error.message);
}

/** The type of topic that a proxy wanted, if it refused the message for having or lacking a sharding key. */
export function wantedTopicType(error: unknown): string | undefined {
  if (!isRefusal(error, ResponseCode.MESSAGE_ILLEGAL)) return undefined;
  return /expected type is (NORMAL|FIFO), but actual type is (?:NORMAL|FIFO)/.exec(error.message)?.[1];
}

/** Whether a batch may have been refused because of one message in it. */
export function mayBeCausedByOneMessage(error: unknown): boolean {
  const overloaded = isRefusal(error, ResponseCode.SYSTEM_BUSY, ResponseCode.SERVICE_NOT_AVAILABLE);
  return error instanceof BrokerError && !overloaded && !isMissingQueue(error);
}

/** Gives a refusal that is due to a broker's settings an error that says so. Other errors pass through. */
export function explainRefusal(cause: unknown): unknown {
  if (isRefusal(cause, ResponseCode.SYSTEM_ERROR) && cause.message.includes('timerWheelEnable')) {
    const message = 'The broker has timed messages turned off. Set timerWheelEnable=true there, or use delayLevel.';
    return new RocketMQError('NOT_SUPPORTED', message, { cause });
  }
  if (isRefusal(cause, ResponseCode.NO_PERMISSION) && cause.message.includes('transaction message is forbidden')) {
    const message = 'The broker has transactions turned off. Set rejectTransactionMessage=false there.';
    return new RocketMQError('NOT_SUPPORTED', message, { cause });
  }
  return cause;
}
