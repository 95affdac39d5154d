import { MessageFlag, RequestCode, ResponseCode } from '../../packages/protocol/codes';
import { readFields } from '../../packages/protocol/fields';
import { ProducerRequests } from '../../packages/protocol/producer-requests';
import { decodeProperties, encodeProperties, type Properties, Property } from '../../packages/protocol/properties';
import { encodeRecord, type StoredRecord } from '../../packages/protocol/record';
import { Flag } from '../../packages/remoting/command';
import { Refusal } from '../wire/peer';
import type { Broker, RequestHandler } from './broker';
import { type Incoming, prepare, type Receipt } from './put';
import { notModelled, success } from './replies';

export const HALF_TOPIC = 'RMQ_SYS_TRANS_HALF_TOPIC';
/** Where a half message goes when it has been checked `transactionCheckMax` times. */
const GIVEN_UP_TOPIC = 'TRANS_CHECK_MAX_TIME_TOPIC';
const CHECK_TIMES = 'TRANSACTION_CHECK_TIMES';
const TRANSACTION_BITS = MessageFlag.TRANSACTION_ROLLBACK;

/** Stores a half message, where consumers do not see it. */
export function storeHalf(broker: Broker, message: Incoming): Receipt {
  const { topic, queueId, sysFlag, properties } = message;
  if (Object.keys(properties).some((name) => /^(DELAY|TIMER_\w+|CHECK_IMMUNITY_TIME_IN_SECONDS)$/.test(name))) {
    throw notModelled('delays and check immunity in a transaction');
  }
  const marks: Properties = { REAL_TOPIC: topic, REAL_QID: String(queueId) };
  if (broker.isV5) marks.__transactionId__ = properties[Property.UNIQ_KEY] ?? '';
  const half = { ...message, sysFlag: sysFlag & ~TRANSACTION_BITS, properties: { ...properties, ...marks } };
  return appendHalf(broker, half);
}

function appendHalf(broker: Broker, half: Incoming): Receipt {
  const receipt = prepare(broker, { ...half, topic: HALF_TOPIC, queueId: 0 })();
  broker.store.openHalves.add(receipt.queueOffset);
  return receipt;
}

/** The copies of half messages that have no outcome, oldest first, under their real topics and queues. */
export function openHalves({ store }: Broker): (StoredRecord & { offsetMsgId: string })[] {
  const queue = store.queue(HALF_TOPIC, 0);
  for (const offset of store.openHalves) if (queue.positionAt(offset) < 0) store.openHalves.delete(offset);
  return [...store.openHalves].map((offset) =>
    store.log.read(queue.positionAt(offset), (reader, at) => {
      const record = reader.record(at);
      return { ...record, ...placeOf(decodeProperties(record.properties)), offsetMsgId: reader.offsetMsgId(at) };
    }),
  );
}

function placeOf(properties: Properties): { topic: string; queueId: number } {
  return { topic: properties.REAL_TOPIC ?? '', queueId: Number(properties.REAL_QID) };
}

/** Like a real broker, it does not look at earlier outcomes: each commit delivers the message again. */
export const endTransaction: RequestHandler = (broker, { ext }) => {
  const fields = readFields(ProducerRequests.endTransaction.fields, ext);
  const { commitOrRollback, tranStateTableOffset } = fields;
  if (!broker.isMaster) throw new Refusal(ResponseCode.SLAVE_NOT_AVAILABLE, 'A slave ends no transactions.');
  if (commitOrRollback !== MessageFlag.TRANSACTION_COMMIT && commitOrRollback !== MessageFlag.TRANSACTION_ROLLBACK) {
    return undefined;
  }
  const half = broker.store.find(fields.commitLogOffset);
  const properties = decodeProperties(half?.properties ?? '');
  if (properties[Property.PRODUCER_GROUP] !== fields.producerGroup || half?.queueOffset !== tranStateTableOffset) {
    throw new Refusal(ResponseCode.SYSTEM_ERROR, 'No half message of that group has these offsets.');
  }
  if (commitOrRollback === MessageFlag.TRANSACTION_COMMIT) {
    const { REAL_TOPIC, REAL_QID, ...rest } = properties;
    const delivered = { sysFlag: half.sysFlag | commitOrRollback, properties: broker.isV5 ? rest : properties };
    prepare(broker, { ...half, ...placeOf(properties), ...delivered })();
  }
  broker.store.openHalves.delete(tranStateTableOffset);
  return success();
};

/** One sweep. Each half that is old enough is stored again, and one of its group's producers is asked about the copy. */
export function checkTransactions(broker: Broker): void {
  const { settings, store, clock } = broker;
  for (const half of openHalves(broker)) {
    const properties = decodeProperties(half.properties);
    const checks = Number(properties[CHECK_TIMES] ?? 0);
    const ageMs = clock.now() - half.bornTimestamp;
    if (checks < settings.transactionCheckMax && ageMs >= 0 && ageMs <= settings.transactionTimeOutMs) return;
    store.openHalves.delete(half.queueOffset);
    if (checks >= settings.transactionCheckMax) {
      broker.ensureTopic(GIVEN_UP_TOPIC, 1);
      prepare(broker, { ...half, topic: GIVEN_UP_TOPIC, queueId: 0, properties })();
      continue;
    }
    properties[CHECK_TIMES] = String(checks + 1);
    // The copy loses its flag, as on a real broker.
    const { queueOffset, offsetMsgId } = appendHalf(broker, { ...half, flag: 0, properties });
    const copy = store.find(String(BigInt(`0x${offsetMsgId.slice(-16)}`))) as StoredRecord;
    const peer = broker.producers.next(properties[Property.PRODUCER_GROUP] ?? '');
    if (!peer) continue;
    const { commitLogOffset } = copy;
    const msgId = properties[Property.UNIQ_KEY];
    const ext = {
      ...{ tranStateTableOffset: queueOffset, commitLogOffset: commitLogOffset.toString() },
      ...{ msgId, transactionId: msgId, offsetMsgId },
      ...(broker.isV5 && { bname: broker.brokerName, topic: HALF_TOPIC }),
    };
    const body = encodeRecord({
      ...half,
      queueOffset,
      commitLogOffset,
      properties: encodeProperties({ ...properties, WAIT: 'false' }),
    });
    void broker.ask(peer, { code: RequestCode.CHECK_TRANSACTION_STATE, ext, body }, Flag.ONE_WAY);
  }
}
