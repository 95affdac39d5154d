import { isRefusal } from '../client/errors';
import { MessageFlag, ResponseCode } from '../protocol/codes';
import { ProducerRequests } from '../protocol/producer-requests';
import { encodeProperties, Property, propertyReader } from '../protocol/properties';
import type { CheckedMessage, SendResult } from '../sending/pending-send';
import { InvalidArgumentError } from '../support/errors';
import { Backoff } from '../support/time';
import type { ProducerCore } from './producer-core';

const IMMUNITY = 'CHECK_IMMUNITY_TIME_IN_SECONDS';
const readImmunity = propertyReader(IMMUNITY);

/** One stored copy of a half message. Each check makes a new copy, which takes the place of the last. */
export interface Half {
  readonly topic: string;
  readonly msgId: string;
  readonly transactionId: string;
  readonly brokerName: string;
  readonly address: string;
  /** The connection on which the broker named the offsets. */
  readonly connection: object | undefined;
  readonly queueOffset: number;
  readonly commitLogOffset: string;
  readonly fromCheck: boolean;
}

/** Makes a message the half of a transaction. Throws if a broker would not deliver it as it was given. */
export function toHalfMessage(core: ProducerCore, message: CheckedMessage): CheckedMessage {
  const refuse = (why: string): never => {
    throw new InvalidArgumentError(`The message of a transaction cannot have ${why}.`);
  };
  if (message.delay) refuse(`${message.delay.field}: a broker would never deliver it`);
  if (message.flag !== 0) refuse('a flag: a broker resets it when it checks the transaction. Use a property');
  if (readImmunity(message.properties) !== undefined) {
    refuse(`${IMMUNITY}: a broker may then give it up without a check. Have checkTransaction return 'UNKNOWN' instead`);
  }
  const marks = encodeProperties({
    [Property.TRANSACTION_PREPARED]: 'true',
    [Property.PRODUCER_GROUP]: core.instance.namespace.wrap(core.config.producerGroup),
  });
  return { ...message, properties: message.properties + marks, isHalf: true, neverBatched: true };
}

/** The half that a send has just stored. */
export function halfOf({ instance }: ProducerCore, { sentTo: address = '' }: CheckedMessage, result: SendResult): Half {
  const { msgId, offsetMsgId, queueOffset } = result;
  const { topic, brokerName } = result.messageQueue;
  const connection = instance.transport.remoting.current(address);
  const commitLogOffset = String(BigInt(`0x0${offsetMsgId.slice(-16)}`));
  return {
    topic,
    msgId,
    transactionId: msgId,
    brokerName,
    address,
    connection,
    queueOffset,
    commitLogOffset,
    fromCheck: false,
  };
}

/**
 * Whether a half's offsets can still be used. A broker finds a half by them alone, and one that has crashed may have lost
 * this half and stored another transaction's in its place. So may a slave that has become the master.
 */
export function isCurrent({ instance }: ProducerCore, { brokerName, address, connection, fromCheck }: Half): boolean {
  const { routes, transport } = instance;
  if (connection === undefined || transport.remoting.current(address) !== connection) return false;
  // A check may come from a new master before the route names it, and a route may name any of several proxies.
  return fromCheck || routes.nameServers.isProxy || routes.knownMaster(brokerName) === address;
}

/**
 * Commits or rolls back. A broker delivers once for each commit, so only a request that it refused as busy is repeated.
 * Resolves to false through a proxy, which reports success whether or not it has passed the request on.
 */
export async function endHalf(core: ProducerCore, half: Half, outcome: 'COMMIT' | 'ROLLBACK'): Promise<boolean> {
  const { producerGroup, sendMsgTimeoutMs: timeoutMs, retryTimesWhenSendFailed } = core.config;
  const { topic, msgId, transactionId, commitLogOffset, address } = half;
  let backoff: Backoff | undefined;
  for (let retries = retryTimesWhenSendFailed; ; retries--) {
    const fields = {
      producerGroup,
      topic,
      msgId,
      transactionId,
      commitLogOffset,
      tranStateTableOffset: half.queueOffset,
      commitOrRollback: outcome === 'COMMIT' ? MessageFlag.TRANSACTION_COMMIT : MessageFlag.TRANSACTION_ROLLBACK,
      fromTransactionCheck: half.fromCheck,
    };
    try {
      const { caller, routes } = core.instance;
      const reply = await caller.call(half.brokerName, ProducerRequests.endTransaction, fields, { address, timeoutMs });
      return reply.ext[Property.TRACE_ON] === undefined && !routes.nameServers.isProxy;
    } catch (error) {
      if (retries === 0 || !isRefusal(error, ResponseCode.SYSTEM_BUSY)) throw error;
      await (backoff ??= new Backoff(100, 1000)).wait();
      if (!isCurrent(core, half)) throw error;
    }
  }
}
