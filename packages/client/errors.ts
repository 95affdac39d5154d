import { ResponseCode } from '../protocol/codes';
import type { ErrorCode } from '../support/error-codes';
import { quote, RocketMQError } from '../support/errors';

const PERMANENT: readonly number[] = [
  ResponseCode.REQUEST_CODE_NOT_SUPPORTED,
  ResponseCode.MESSAGE_ILLEGAL,
  ResponseCode.VERSION_NOT_SUPPORTED,
  ResponseCode.NO_PERMISSION,
  ResponseCode.SUBSCRIPTION_PARSE_FAILED,
  ResponseCode.SUBSCRIPTION_GROUP_NOT_EXIST,
  ResponseCode.INVALID_PARAMETER,
  ResponseCode.ILLEGAL_OPERATION,
];

/** A server answered with a refusal. */
export class BrokerError extends RocketMQError {
  override readonly name: string = 'BrokerError';
  /** The protocol's response code. */
  readonly responseCode: number;

  constructor(message: string, responseCode: number, code: ErrorCode = 'BROKER_REFUSED') {
    super(code, message, { retriable: code === 'BROKER_REFUSED' && !PERMANENT.includes(responseCode) });
    this.responseCode = responseCode;
  }
}

/** The credentials are wrong or lack a right, or the topic's or group's permissions forbid the request. */
export class AccessDeniedError extends BrokerError {
  override readonly name = 'AccessDeniedError';

  constructor(message: string, responseCode: number) {
    super(message, responseCode, 'ACCESS_DENIED');
  }
}

/** No name server knows the topic. */
export class TopicNotFoundError extends RocketMQError {
  override readonly name = 'TopicNotFoundError';
  /** The topic that was asked for. */
  readonly topic: string;

  constructor(topic: string) {
    const advice = 'Create it, or check its spelling, the namespace, namesrvAddr, and that its brokers are up.';
    super('TOPIC_NOT_FOUND', `The topic ${quote(topic)} was not found. ${advice}`, { retriable: true });
    this.topic = topic;
  }
}

/** Whether `thrown` is a refusal with one of these response codes. */
export function isRefusal(thrown: unknown, ...responseCodes: number[]): thrown is BrokerError {
  return thrown instanceof BrokerError && responseCodes.includes(thrown.responseCode);
}
