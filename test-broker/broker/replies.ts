import { ResponseCode } from '../../packages/protocol/codes';
import { serializeBody } from '../../packages/protocol/json';
import type { Payload } from '../../packages/remoting/command';
import { Refusal } from '../wire/peer';

export function success(body?: object): Payload {
  return { code: ResponseCode.SUCCESS, body: body && serializeBody(body) };
}

export function offsetReply(offset: number): Payload {
  return { code: ResponseCode.SUCCESS, ext: { offset } };
}

/** The refusal of something that a real server would do. */
export function notModelled(what: string): Refusal {
  return new Refusal(
    ResponseCode.REQUEST_CODE_NOT_SUPPORTED,
    `MockCluster does not model ${what}. Test that against a real RocketMQ.`,
  );
}
