import { encodeProperties } from '../packages/protocol/properties';
import { decodeRecords } from '../packages/protocol/record';
import { RemotingClient } from '../packages/remoting/remoting-client';
import { RequestCode } from '.';

export function pullFields(fields) {
  const inline = { sysFlag: 4, subscription: '*', expressionType: 'TAG', subVersion: 0 };
  const range = { queueId: 0, queueOffset: 0, maxMsgNums: 32, commitOffset: 0, suspendTimeoutMillis: 0 };
  return { consumerGroup: 'g', topic: 't', ...inline, ...range, ...fields };
}

export function sendFields({ properties = {}, ...fields }) {
  const place = { topic: 't', defaultTopic: 'TBW102', defaultTopicQueueNums: 4, queueId: 0 };
  const rest = { producerGroup: 'p', sysFlag: 0, bornTimestamp: 1234, flag: 0 };
  return { ...place, ...rest, properties: encodeProperties(properties), ...fields };
}

/** A client of raw requests, by default to broker-a about topic `t` and group `g`. */
export class RawClient {
  /** The broker's requests to it. */
  readonly heard = [];
  readonly #client;

  constructor(
    readonly cluster,
    answer = undefined,
  ) {
    this.#client = new RemotingClient({ onRequest: async (request) => (this.heard.push(request), answer?.(request)) });
  }

  request(code, ext = {}, body = undefined, { server = 'broker-a', timeoutMs = 20_000 } = {}) {
    const bytes = body === undefined || Buffer.isBuffer(body) ? body : Buffer.from(JSON.stringify(body));
    return this.#client.to(this.cluster.addressOf(server)).request({ code, ext, body: bytes }, timeoutMs);
  }

  heartbeat(clientID, groupName = 'g', subscriptions = [{ topic: 't' }, { topic: '%RETRY%g' }], data = {}) {
    const all = { subString: '*', tagsSet: [], codeSet: [], subVersion: 1, expressionType: 'TAG' };
    const subscriptionDataSet = subscriptions.map((given) => ({ classFilterMode: false, ...all, ...given }));
    const kind = { consumeType: 'CONSUME_PASSIVELY', messageModel: 'CLUSTERING' };
    const consumer = { groupName, consumeFromWhere: 'CONSUME_FROM_LAST_OFFSET', ...kind, ...data, subscriptionDataSet };
    return this.request(RequestCode.HEART_BEAT, {}, { clientID, consumerDataSet: [consumer] });
  }

  async pull(fields = {}, options = {}) {
    const reply = await this.request(RequestCode.PULL_MESSAGE, pullFields(fields), undefined, options);
    const records = decodeRecords(reply.body);
    return {
      ...reply,
      records,
      bodies: records.map(({ body }) => String(body)),
      next: Number(reply.ext.nextBeginOffset),
    };
  }

  commit(commitOffset, fields = {}) {
    const ext = { consumerGroup: 'g', topic: 't', queueId: 0, commitOffset, ...fields };
    return this.request(RequestCode.UPDATE_CONSUMER_OFFSET, ext);
  }

  sendBack({ commitLogOffset }, fields = {}) {
    const ext = { offset: String(commitLogOffset), group: 'g', delayLevel: 0, originTopic: 't', ...fields };
    return this.request(RequestCode.CONSUMER_SEND_MSG_BACK, ext);
  }

  /** Whether queue 0 was granted. */
  async lock(clientId) {
    const body = { consumerGroup: 'g', clientId, mqSet: [{ topic: 't', brokerName: 'broker-a', queueId: 0 }] };
    return JSON.parse((await this.request(RequestCode.LOCK_BATCH_MQ, {}, body)).body).lockOKMQSet.length === 1;
  }

  close() {
    this.#client.close();
  }
}
