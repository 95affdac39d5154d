import type { ClusterInfoBody, TopicRouteBody } from '../../packages/protocol/bodies';
import { MASTER_ID, Permission, PullFlag, RequestCode, ResponseCode } from '../../packages/protocol/codes';
import { encodeBatch } from '../../packages/protocol/batch';
import { loadCodec } from '../../packages/compression/compression';
import { parseBody, serializeBody } from '../../packages/protocol/json';
import type { MessageExt } from '../../packages/protocol/message-ext';
import { compareQueues, type MessageQueue, queueKey } from '../../packages/protocol/message-queue';
import { AUTO_CREATE_TOPIC, isRetryTopic } from '../../packages/protocol/names';
import { encodeProperties, Property } from '../../packages/protocol/properties';
import { decodeRecords } from '../../packages/protocol/record';
import { Requests } from '../../packages/protocol/requests';
import type { Command, ExtFields } from '../../packages/remoting/command';
import { RemotingClient } from '../../packages/remoting/remoting-client';
import { now, wallClock } from '../../packages/support/time';
import { type Draft, type MockMessage, type PublishedMessage, toDraft, viewRecords } from '../../test-broker/messages';
import { QueuePicker } from '../../test-broker/queue-picker';
import { until } from './until';

const TIMEOUT_MS = 20_000;
const HARNESS_GROUP = 'scenario-harness';
const MAX_BATCH_BYTES = 512 * 1024;
const READ_WRITE = Permission.READ | Permission.WRITE;

interface TopicTable {
  topicConfigTable: Record<string, { readQueueNums: number }>;
}

/** One broker process. */
export interface BrokerServer {
  readonly name: string;
  readonly brokerName: string;
  readonly address: string;
}

/** A message for `publish`. A string is its body. */
export type ScenarioMessage = string | Omit<MockMessage, 'topic' | 'bornHost' | 'storeHost'>;

/** Talks to a cluster in raw requests, so that scenarios do not depend on the code they test. */
export abstract class RawCluster {
  readonly #client = new RemotingClient();
  readonly #picker = new QueuePicker();
  /** By server name. */
  protected readonly addresses = new Map<string, string>();

  #brokers: readonly BrokerServer[] = [];

  abstract readonly kind: 'mock' | 'real';

  /** The name of the server that is the master of a broker now. During a failover this waits for the next one. */
  abstract masterOf(brokerName: string): Promise<string>;

  /** Makes real slaves copy their master's topics sooner than they would. */
  protected abstract copyToSlaves(brokerName: string): Promise<void>;

  /** Learns the address of every server. Unless the `brokers` are given, it asks the name server. */
  protected async connect(namesrvAddr: string, brokers?: readonly BrokerServer[]): Promise<void> {
    this.addresses.set('namesrv', namesrvAddr.replace(/;.*/, ''));
    this.#brokers = brokers ?? (await this.#listedBrokers());
    for (const { name, address } of this.#brokers) this.addresses.set(name, address);
  }

  async #listedBrokers(): Promise<BrokerServer[]> {
    const { body } = await this.call('namesrv', Requests.clusterInfo.code);
    return Object.values((parseBody(body) as ClusterInfoBody).brokerAddrTable).flatMap(({ brokerName, brokerAddrs }) =>
      Object.entries(brokerAddrs).map(([id, address]) => {
        const name = Number(id) === MASTER_ID ? brokerName : `${brokerName}-slave`;
        return { name, brokerName, address };
      }),
    );
  }

  protected disconnect(): void {
    this.#client.close();
  }

  /** The brokers' names in routes, sorted. */
  get brokerNames(): string[] {
    return [...new Set(this.#brokers.map(({ brokerName }) => brokerName))].sort();
  }

  /** The names of a broker's servers: its master and its slaves. */
  serversOf(brokerName: string): string[] {
    return this.#brokers.filter((broker) => broker.brokerName === brokerName).map(({ name }) => name);
  }

  /** The `host:port` of `namesrv`, `broker-a`, `broker-a-slave` and so on. */
  addressOf(server: string): string {
    const address = this.addresses.get(server);
    if (!address) throw new Error(`There is no ${server}, only ${[...this.addresses.keys()].join(', ')}.`);
    return address;
  }

  /**
   * Sends any request to a server, or to the present master of a broker, and gives the reply whatever its code.
   * A body that is not a Buffer is written as JSON.
   */
  async request(server: string, code: number, ext: ExtFields = {}, body?: object): Promise<Command> {
    const followsMaster = !this.addresses.has(server) && this.brokerNames.includes(server);
    const address = this.addressOf(followsMaster ? await this.masterOf(server) : server);
    const bytes = body === undefined || Buffer.isBuffer(body) ? body : serializeBody(body);
    return this.#client.to(address).request({ code, ext, body: bytes }, TIMEOUT_MS);
  }

  /** Like `request`, but rejects unless the reply is a success. */
  async call(server: string, code: number, ext?: ExtFields, body?: object): Promise<Command> {
    return succeeded(await this.request(server, code, ext, body), `${server} answered request ${code}`);
  }

  /** A topic's readable queues, in the order that consumers sort them. None if it has no route. */
  async queues(topic: string): Promise<MessageQueue[]> {
    const reply = await this.request('namesrv', Requests.route.code, { topic });
    if (reply.code === ResponseCode.TOPIC_NOT_EXIST) return [];
    return (parseBody(succeeded(reply, 'The route query ended').body) as TopicRouteBody).queueDatas
      .flatMap(({ brokerName, readQueueNums: length }) =>
        Array.from({ length }, (_, queueId) => ({ topic, brokerName, queueId })),
      )
      .sort(compareQueues);
  }

  /** Creates or resizes a topic on one broker, and waits until its route says so. */
  async setQueues(topic: string, queues: number, brokerName = 'broker-a', perm = READ_WRITE): Promise<void> {
    const fields = {
      topic,
      defaultTopic: AUTO_CREATE_TOPIC,
      readQueueNums: queues,
      writeQueueNums: queues,
      perm,
      topicFilterType: 'SINGLE_TAG',
      order: false,
    };
    await this.call(brokerName, Requests.createTopic.code, fields);
    const master = await this.masterOf(brokerName);
    for (const slave of this.kind === 'real' ? this.serversOf(brokerName).filter((name) => name !== master) : []) {
      // A 5.x slave would copy the topic only after up to a minute. A 4.9 one refuses this, and has to copy it.
      const { code } = await this.request(slave, Requests.createTopic.code, fields);
      if (code !== ResponseCode.SUCCESS) await this.copyToSlaves(brokerName);
      await until(async () => {
        const table = parseBody((await this.call(slave, RequestCode.GET_ALL_TOPIC_CONFIG)).body) as TopicTable;
        return table.topicConfigTable[topic]?.readQueueNums === queues;
      }, `${slave} to copy ${topic}`);
    }
    let askedAt = now();
    await until(async () => {
      if (now() - askedAt > 2000) {
        // A name server drops a change that reaches it under the same data version as another. This makes a new version.
        for (const order of [true, false]) await this.call(brokerName, Requests.createTopic.code, { ...fields, order });
        askedAt = now();
      }
      const { queueDatas } = parseBody(
        (await this.call('namesrv', Requests.route.code, { topic })).body,
      ) as TopicRouteBody;
      return queueDatas.some(
        (data) => data.brokerName === brokerName && data.readQueueNums === queues && data.perm === perm,
      );
    }, `${topic} to have ${queues} queues on ${brokerName}`);
  }

  /** Deletes a topic as mqadmin does: on every master, and then on the name server. */
  async deleteTopic(topic: string): Promise<void> {
    for (const name of this.brokerNames) await this.call(name, RequestCode.DELETE_TOPIC_IN_BROKER, { topic });
    await this.call('namesrv', RequestCode.DELETE_TOPIC_IN_NAMESRV, { topic });
  }

  /** Creates a group on every master, or replaces its settings, such as `retryQueueNums`. */
  async configureGroup(groupName: string, settings: object): Promise<void> {
    for (const name of this.brokerNames)
      await this.call(name, Requests.createGroup.code, {}, { groupName, ...settings });
  }

  /** The offset of the next message to be written to a queue. */
  async maxOffset({ topic, brokerName, queueId }: MessageQueue): Promise<number> {
    return Number((await this.call(brokerName, Requests.maxOffset.code, { topic, queueId })).ext.offset);
  }

  /** Sends messages to the topic's queues in turn, in order within each, and resolves once they can be pulled. */
  async publish(topic: string, messages: readonly ScenarioMessage[]): Promise<PublishedMessage[]> {
    const queues = await this.queues(topic);
    const lanes = new Map<string, { queue: MessageQueue; entries: { draft: Draft; index: number }[] }>();
    for (const [index, message] of messages.entries()) {
      const draft = toDraft({ topic, ...(typeof message === 'string' ? { body: message } : message) });
      const queue = this.#picker.pick(draft, queues);
      const lane = lanes.get(queueKey(queue)) ?? { queue, entries: [] };
      lanes.set(queueKey(queue), lane);
      lane.entries.push({ draft, index });
    }
    const published: PublishedMessage[] = [];
    const sendLane = async (queue: MessageQueue, entries: { draft: Draft; index: number }[]): Promise<void> => {
      let end = 0;
      for (const batch of toBatches(entries)) {
        const first = await this.#send(queue, batch.map(({ draft }) => draft) as [Draft, ...Draft[]]);
        for (const [i, { draft, index }] of batch.entries()) {
          published[index] = { msgId: draft.msgId, messageQueue: queue, queueOffset: first + i };
          if (!isDelayed(draft)) end = first + i + 1;
        }
      }
      await until(async () => (await this.maxOffset(queue)) >= end, `${queueKey(queue)} to reach ${end}`);
    };
    await Promise.all([...lanes.values()].map(({ queue, entries }) => sendLane(queue, entries)));
    return published;
  }

  /** Everything stored in a topic, queue by queue. It asks every master, so it need not wait for a new route. */
  async messages(topic: string): Promise<MessageExt[]> {
    const routed = await this.queues(topic);
    const unrouted = this.brokerNames.filter((name) => !routed.some(({ brokerName }) => brokerName === name));
    const messages: MessageExt[] = [];
    for (const queue of routed) messages.push(...(await this.#read(queue)));
    for (const brokerName of unrouted) {
      // A stopped broker has no route either.
      messages.push(...(await this.#read({ topic, brokerName, queueId: 0 }).catch(() => [])));
    }
    return messages;
  }

  async #read(queue: MessageQueue): Promise<MessageExt[]> {
    const { topic, brokerName, queueId } = queue;
    const fixed = { consumerGroup: HARNESS_GROUP, topic, queueId, sysFlag: PullFlag.SUBSCRIPTION, subscription: '*' };
    const rest = { expressionType: 'TAG', maxMsgNums: 32, commitOffset: 0, suspendTimeoutMillis: 0, subVersion: 0 };
    const messages: MessageExt[] = [];
    for (let queueOffset = 0; ;) {
      const reply = await this.request(brokerName, Requests.pull.code, { ...fixed, ...rest, queueOffset });
      if (reply.code === ResponseCode.PULL_NOT_FOUND) return messages;
      if (reply.ext.nextBeginOffset === undefined) succeeded(reply, `A pull of ${queueKey(queue)} ended`);
      for (const { sysFlag } of decodeRecords(reply.body)) await loadCodec(sysFlag);
      messages.push(...viewRecords(reply.body, queue));
      queueOffset = Number(reply.ext.nextBeginOffset);
    }
  }

  /** Gives the queue offset of the first. */
  async #send({ topic, brokerName, queueId }: MessageQueue, drafts: [Draft, ...Draft[]]): Promise<number> {
    const [{ flag, sysFlag, reconsumeTimes, properties, body }] = drafts;
    const batch = drafts.length > 1;
    const fields = {
      ...{ producerGroup: HARNESS_GROUP, defaultTopic: AUTO_CREATE_TOPIC, defaultTopicQueueNums: 4 },
      ...{ topic, queueId, flag, sysFlag, reconsumeTimes, batch, bornTimestamp: wallClock() },
      properties: encodeProperties(batch ? { [Property.WAIT]: 'true' } : properties),
    };
    const entries = drafts.map((draft) => ({ ...draft, properties: encodeProperties(draft.properties) }));
    // A real broker on a busy machine sheds sends, without storing them.
    const reply = await until(async () => {
      const answer = await this.request(brokerName, Requests.send.code, fields, batch ? encodeBatch(entries) : body);
      return answer.code !== ResponseCode.SYSTEM_BUSY && answer;
    }, `${brokerName} to take a send`);
    return Number(succeeded(reply, `A send to ${topic} ended`).ext.queueOffset);
  }
}

export function succeeded(reply: Command, what: string): Command {
  if (reply.code === ResponseCode.SUCCESS) return reply;
  throw new Error(`${what} with code ${reply.code}: ${reply.remark ?? 'no remark'}`);
}

function isDelayed({ properties }: Draft): boolean {
  return Object.keys(properties).some((name) => name === Property.DELAY || name.startsWith('TIMER_'));
}

/** Groups neighbours that may travel as one batch. */
function toBatches<T extends { draft: Draft }>(entries: T[]): T[][] {
  const batches: T[][] = [];
  let bytes = Infinity;
  for (const entry of entries) {
    const { draft } = entry;
    const isPlain = !draft.sysFlag && !draft.reconsumeTimes && !isDelayed(draft) && !isRetryTopic(draft.topic);
    const size = isPlain ? draft.body.length + encodeProperties(draft.properties).length + 200 : Infinity;
    bytes += size;
    if (bytes <= MAX_BATCH_BYTES) {
      batches.at(-1)?.push(entry);
    } else {
      batches.push([entry]);
      bytes = size;
    }
  }
  return batches;
}
