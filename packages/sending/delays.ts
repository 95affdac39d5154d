import type { MQClientInstance } from '../client/mq-client-instance';
import { DELAY_LEVELS_MS } from '../protocol/codes';
import type { MessageQueue } from '../protocol/message-queue';
import { Property } from '../protocol/properties';
import { decodeRecallHandle, encodeRecallHandle } from '../protocol/recall-handle';
import { InvalidArgumentError, quote, RocketMQError } from '../support/errors';
import { now } from '../support/time';
import type { KnownBrokers } from './known-brokers';
import { type Payload, replaceProperty } from './payload';
import type { CheckedMessage, Delay } from './pending-send';

const MAX_SPREAD_SECONDS = 60;

/** Fits a delayed message to its broker. Rejects if that broker would deliver it at another time than was asked. */
export async function fitDelay(
  { instance, brokers }: { instance: MQClientInstance; brokers: KnownBrokers },
  queue: MessageQueue,
  { field, value }: Delay,
  payload: Payload,
): Promise<Payload> {
  const broker = quote(queue.brokerName);
  if (field === 'delayLevel') {
    const levels = value > DELAY_LEVELS_MS.length ? await instance.delayLevels.of(queue.brokerName) : undefined;
    if (!levels || value <= levels.length) return payload;
    const problem = `delayLevel is ${value}, but ${broker} has only ${levels.length} levels (messageDelayLevel).`;
    throw new InvalidArgumentError(`${problem} For a number of milliseconds, use delayMs.`);
  }
  if (await brokers.hasTimers(queue)) return payload;
  // A 4.x broker would take a timed message and deliver it at once.
  const levels = field === 'delayMs' ? await instance.delayLevels.of(queue.brokerName) : undefined;
  const level = (levels?.indexOf(value) ?? -1) + 1;
  if (level > 0) return replaceProperty(payload, Property.TIMER_DELAY_MS, Property.DELAY, String(level));
  const problem = `${field} needs RocketMQ 5, and ${broker} is older, so the message was not sent.`;
  const exact = levels ? `, or a delayMs that is one of its levels: ${[...new Set(levels)].join(', ')}` : '';
  throw new RocketMQError('NOT_SUPPORTED', `${problem} Use delayLevel${exact}.`);
}

/** Adds the copies that earlier attempts may have stored to a recall handle, so that `recall` cancels them too. */
export function withPossibleCopies(handle: string, { delay, unansweredAttempts }: CheckedMessage): string {
  const target = unansweredAttempts && decodeRecallHandle(handle);
  if (!target) return handle;
  const possibleCopies = unansweredAttempts.map(({ brokerName, sentAt }) => ({
    brokerName,
    // A broker counts `delayMs` from when it handles the attempt, by its own clock.
    spreadSeconds:
      delay?.field === 'delayMs' ? Math.min(MAX_SPREAD_SECONDS, Math.ceil((now() - sentAt) / 1000) + 2) : 0,
  }));
  return encodeRecallHandle({ ...target, possibleCopies });
}
