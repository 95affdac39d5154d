import { afterAll, beforeAll } from '@jest/globals';
import { parseBody } from '../../packages/protocol/json';
import { decodeProperties, encodeProperties } from '../../packages/protocol/properties';
import { decodeRecords } from '../../packages/protocol/record';
import { RemotingClient } from '../../packages/remoting/remoting-client';
import { RequestCode, until, useCluster } from '../../scripts/scenario';
import { startMock } from '../../scripts/scenario/backend';
import { ScenarioCluster } from '../../scripts/scenario/scenario-cluster';

/** Header fields whose values depend on the server's address or history. */
const PLACE_FIELDS = ['msgId'];
/** 5.x header fields for features that the mock does not have: static topics, units, recall and heartbeat v2. */
const UNMODELLED = /^(offsetDelta|topicSysFlag|groupSysFlag|recallHandle|IS_SUB_CHANGE|IS_SUPPORT_HEART_BEAT_V2)$/;

/** One side of a comparison: raw requests to broker-a, and a transcript of what came back. */
export class Side {
  readonly transcript = [];
  readonly #clients = [];

  constructor(
    readonly cluster: ScenarioCluster,
    readonly topic: string,
    readonly group: string,
  ) {}

  note(label, value) {
    this.transcript.push({ [label]: value });
    return value;
  }

  /** Sends a request, and notes the reply's version, code, fields and body. Remarks are each server's own words. */
  async ask(label, code, ext = {}, body = undefined, { server = 'broker-a', tidy = (value) => value } = {}) {
    const reply = await this.cluster.request(server, code, ext, body);
    const fields = Object.entries(reply.ext)
      .filter(([name]) => !UNMODELLED.test(name))
      .map(([name, value]) => [name, PLACE_FIELDS.includes(name) ? value.length : value]);
    const isPull = reply.ext.nextBeginOffset !== undefined;
    const content = isPull ? records(reply.body) : reply.body.length > 0 ? sorted(parseBody(reply.body)) : undefined;
    const seen = { version: reply.version, code: reply.code, ext: Object.fromEntries(fields), body: content };
    this.note(label, tidy(isPull ? { ...seen, status: reply.remark } : seen));
    return reply;
  }

  pull(label, fields = {}, options = {}) {
    return this.ask(label, options.code ?? RequestCode.PULL_MESSAGE, this.pullFields(fields), undefined, options);
  }

  pullFields(fields) {
    const { topic, group: consumerGroup } = this;
    const inline = { sysFlag: 4, subscription: '*', expressionType: 'TAG', subVersion: 0 };
    const range = { queueId: 0, queueOffset: 0, maxMsgNums: 32, commitOffset: 0, suspendTimeoutMillis: 0 };
    return { consumerGroup, topic, ...inline, ...range, ...fields };
  }

  send(label, { body = 'x', properties = {}, ...fields } = {}, options = {}) {
    const ext = {
      ...{ producerGroup: 'p', topic: this.topic, defaultTopic: 'TBW102', defaultTopicQueueNums: 4, queueId: 0 },
      ...{ sysFlag: 0, bornTimestamp: 1234, flag: 0, properties: encodeProperties({ UNIQ_KEY: 'ID', ...properties }) },
      ...fields,
    };
    return this.ask(label, RequestCode.SEND_MESSAGE, ext, Buffer.from(body), options);
  }

  /** Publishes with fixed ids, so that both sides store the same. */
  publish(messages) {
    const withIds = messages.map((message, index) => {
      const fields = typeof message === 'string' ? { body: message } : message;
      return { queueId: 0, ...fields, properties: { UNIQ_KEY: `ID${index}`, ...fields.properties } };
    });
    return this.cluster.publish(this.topic, withIds);
  }

  /** A real broker indexes a message a little after it has answered the send. */
  reach(offset, topic = this.topic) {
    const queue = { topic, brokerName: 'broker-a', queueId: 0 };
    return until(async () => (await this.cluster.maxOffset(queue)) >= offset, `${topic} to reach ${offset}`);
  }

  /** A member on a connection of its own. `heard` fills with the broker's requests to it. */
  async join(clientID, { subscriptions = [{}], answer = () => undefined, ...data } = {}) {
    const heard = [];
    const client = new RemotingClient({ onRequest: async (request) => (heard.push(request), answer(request)) });
    this.#clients.push(client);
    const request = (code, ext, body) =>
      client
        .to(this.cluster.addressOf('broker-a'))
        .request({ code, ext, body: body && Buffer.from(JSON.stringify(body)) }, 20_000);
    const beat = (list) => {
      const all = { subString: '*', tagsSet: [], codeSet: [], subVersion: 1, expressionType: 'TAG' };
      const subscriptionDataSet = list.map((given) => ({
        topic: this.topic,
        classFilterMode: false,
        ...all,
        ...given,
      }));
      const kind = { consumeType: 'CONSUME_PASSIVELY', messageModel: 'CLUSTERING' };
      const consumer = { groupName: this.group, consumeFromWhere: 'CONSUME_FROM_LAST_OFFSET', ...kind, ...data };
      return request(RequestCode.HEART_BEAT, {}, { clientID, consumerDataSet: [{ ...consumer, subscriptionDataSet }] });
    };
    this.note(`${clientID} joins`, (await beat(subscriptions)).code);
    return { heard, request, beat, close: () => client.close() };
  }

  close() {
    for (const client of this.#clients) client.close();
  }
}

function records(bytes) {
  return decodeRecords(bytes).map((record) => {
    const { topic, queueId, queueOffset, flag, sysFlag, reconsumeTimes, body } = record;
    const properties = decodeProperties(record.properties);
    // Addresses and times, and what 5.x's timer wheel notes about its own work.
    for (const name of ['ORIGIN_MESSAGE_ID', 'TIMER_OUT_MS']) if (properties[name]) properties[name] = 'set';
    for (const name of ['TIMER_ENQUEUE_MS', 'TIMER_DEQUEUE_MS', 'TIMER_ROLL_TIMES']) delete properties[name];
    const text = body.length > 100 ? body.length : String(body);
    return { topic, queueId, queueOffset, flag, sysFlag, reconsumeTimes, body: text, properties };
  });
}

/** Java writes sets and maps in any order. */
export function sorted(value) {
  if (value instanceof Map) return sorted([...value].map(([key, item]) => ({ key, item })));
  if (Array.isArray(value)) return value.map(sorted).sort((a, b) => JSON.stringify(a).localeCompare(JSON.stringify(b)));
  if (typeof value !== 'object' || value === null) return value;
  const names = Object.keys(value).sort();
  return Object.fromEntries(names.map((name) => [name, sorted(value[name])]));
}

/** Gives a `test` that runs its script on the real cluster and on a mock of the same release, and compares. */
export function useConformance() {
  const real = useCluster();
  const mock = new ScenarioCluster();
  beforeAll(async () => {
    await mock.open(await startMock({ brokers: 2, mock: { delayLevelsMs: Array(18).fill(1000) } }));
  });
  afterAll(() => mock.stop());
  return (name, script: (side: Side) => Promise<void>) =>
    test(name, async () => {
      expect(real.kind).toBe('real');
      const [topic, group] = [real.newTopicName(), real.newGroup()];
      const run = async (cluster) => {
        const side = new Side(cluster, await cluster.createTopic({ name: topic, queues: 2 }), group);
        await script(side).finally(() => side.close());
        return side.transcript;
      };
      const [expected, actual] = await Promise.all([run(real), run(mock)]);
      expect(expected.length).toBeGreaterThan(0);
      expect(actual).toEqual(expected);
    });
}
