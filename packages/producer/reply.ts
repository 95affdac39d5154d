import { isRefusal } from '../client/errors';
import { ResponseCode } from '../protocol/codes';
import type { MessageExt } from '../protocol/message-ext';
import { replyTopicOf } from '../protocol/names';
import { encodeProperties, Property } from '../protocol/properties';
import { singlePayload } from '../sending/payload';
import { InvalidArgumentError, isRetriable } from '../support/errors';
import { refuse } from '../support/options';
import { Backoff, now, wallClock } from '../support/time';
import type { Message, MessageContent, MessageFields } from './message';
import type { ProducerCore } from './producer-core';
import { notThroughProxy } from './requests';

/** The answer to a request. It goes straight to the requester, so it has no topic, queue or delay. */
export type ReplyMessage = Omit<MessageFields, (typeof NOT_FOR_REPLIES)[number]> & MessageContent;

const NOT_FOR_REPLIES = ['topic', 'shardingKey', 'delayLevel', 'delayMs', 'deliverAt'] as const;
/** The longest wait for a requester to register again, if its request has not expired by then. */
const RECONNECT_MS = 3000;

/** Resolves to whether the requester got the reply. */
export async function sendReply(core: ProducerCore, request: MessageExt, given: ReplyMessage): Promise<boolean> {
  if (typeof request?.properties !== 'object') refuse('The request', 'a message that a consumer received', request);
  if (typeof given !== 'object' || given === null) refuse('A reply', 'an object with a body', given);
  const { properties } = request;
  const [cluster, requester] = [properties[Property.CLUSTER], properties[Property.REPLY_TO_CLIENT]];
  if (!cluster || !requester) {
    const missing = requester ? Property.CLUSTER : Property.REPLY_TO_CLIENT;
    throw new InvalidArgumentError(
      `The message has no ${missing} property, so it is not a request that can be answered.`,
    );
  }
  const field = NOT_FOR_REPLIES.find((name) => (given as Partial<Message>)[name] !== undefined);
  if (field) throw new InvalidArgumentError(`A reply goes straight to the requester, so it cannot have ${field}.`);
  const marks = encodeProperties({
    [Property.MESSAGE_TYPE]: 'reply',
    [Property.CORRELATION_ID]: properties[Property.CORRELATION_ID],
    [Property.REPLY_TO_CLIENT]: requester,
    [Property.REQUEST_TTL]: properties[Property.REQUEST_TTL],
  });
  const topic = replyTopicOf(cluster);
  const whole = { ...given, topic };
  return core.wrap('reply', [whole], async ([message = whole]) => {
    const checked = core.check(message);
    const payload = await singlePayload({ ...checked, properties: checked.properties + marks }, core.config);
    return deliver(core, request, (brokerName) => {
      const { producerGroup, sendMsgTimeoutMs } = core.config;
      const queue = { topic, brokerName, queueId: 0 };
      return core.instance.sender.send({ producerGroup, queue, ...payload, isReply: true }, sendMsgTimeoutMs);
    });
  });
}

/** Tries the request's own broker first, since the requester is known to have reached it, and then the topic's others. */
async function deliver(
  { instance, config }: ProducerCore,
  request: MessageExt,
  sendTo: (brokerName: string) => Promise<unknown>,
): Promise<boolean> {
  const { routes } = instance;
  let brokerNames: readonly string[] = [request.messageQueue.brokerName];
  let retries = config.retryTimesWhenSendFailed;
  let backoff: Backoff | undefined;
  let waitUntil: number | undefined;
  for (let attempt = 0; ; attempt++) {
    const brokerName = brokerNames[attempt % brokerNames.length] ?? '';
    try {
      if (routes.knownMaster(brokerName) === undefined) await routes.findMaster(brokerName, request.topic);
      if (routes.nameServers.isProxy) throw notThroughProxy();
      await sendTo(brokerName);
      return true;
    } catch (error) {
      if (isRefusal(error, ResponseCode.SYSTEM_ERROR) && error.message.includes('push reply message')) {
        const expiresInMs = request.bornTimestamp + Number(request.properties[Property.REQUEST_TTL] ?? 0) - wallClock();
        waitUntil ??= now() + Math.min(RECONNECT_MS, expiresInMs);
        if (!(now() < waitUntil)) return false;
      } else if (!isRetriable(error) || retries-- === 0) {
        throw error;
      }
      const others = (await routes.lookUp(request.topic).catch(() => undefined))?.brokerNames ?? [];
      brokerNames = [...new Set([...brokerNames, ...others])];
      if (attempt + 1 >= brokerNames.length) await (backoff ??= new Backoff(50, 400)).wait();
    }
  }
}
