import type { BrokerData, TopicRouteBody } from '../protocol/bodies';
import { MASTER_ID, Permission } from '../protocol/codes';
import { compareQueues, type MessageQueue } from '../protocol/message-queue';
import type { Namespace } from '../protocol/names';
import { ConnectionError, LimitExceededError, quote, RocketMQError } from '../support/errors';
import { now } from '../support/time';
import { TopicNotFoundError } from './errors';
import { NameServers } from './name-servers';
import type { Transport } from './transport';

/** Over all brokers. A consumer needs about 14 KB for each queue that it owns, so this many fit in a heap of 256 MB. */
const MAX_QUEUES = 10_000;

/** Where a topic lives. Queues are sorted, and named without the namespace. */
export interface TopicRoute {
  readonly brokerNames: readonly string[];
  readonly readQueues: readonly MessageQueue[];
  /** Only those of brokers that have a master. */
  readonly writeQueues: readonly MessageQueue[];
  /** The brokers on which the topic takes no writes. */
  readonly readOnlyBrokers: readonly string[];
  /** For an ordered topic: the queues that sharding keys choose from, in the name server's order. */
  readonly orderedQueues: readonly MessageQueue[] | undefined;
  /** How many queues each broker has, whatever their permissions. */
  readonly queueCounts: readonly { readonly brokerName: string; readonly count: number }[];
  /** By `now()`. */
  readonly fetchedAt: number;
}

/** The last known route of each topic and address of each broker. Callers decide when to refresh. */
export class Routes {
  readonly nameServers: NameServers;
  readonly #transport: Transport;
  readonly #namespace: Namespace;
  readonly #topics = new Map<string, TopicRoute>();
  /** The topics whose routes are kept in `#topics`. */
  readonly #kept = new Set<string>();
  readonly #fetching = new Map<string, Promise<TopicRoute | undefined>>();
  /** A broker that leaves the routes stays here, so that it is found again the moment it is back. */
  readonly #brokers = new Map<string, BrokerData['brokerAddrs']>();

  constructor(transport: Transport, namesrvAddr: readonly string[], namespace: Namespace) {
    const isBroker = (address: string): boolean => this.brokersAt(address).length > 0;
    this.nameServers = new NameServers(transport, namesrvAddr, isBroker);
    this.#transport = transport;
    this.#namespace = namespace;
  }

  /** The route as last fetched. */
  cached(topic: string): TopicRoute | undefined {
    return this.#topics.get(topic);
  }

  /** Fetches a route; undefined if there is no such topic. When the fetch fails, the cached route stays. */
  refresh(topic: string): Promise<TopicRoute | undefined> {
    this.#kept.add(topic);
    return this.lookUp(topic);
  }

  /** As `refresh`, for a caller that keeps the route itself. It adds no topic to the cache. */
  lookUp(topic: string): Promise<TopicRoute | undefined> {
    let fetching = this.#fetching.get(topic);
    if (!fetching) {
      fetching = this.#fetch(topic).finally(() => this.#fetching.delete(topic));
      this.#fetching.set(topic, fetching);
    }
    return fetching;
  }

  /** Fetches a route that has to exist. */
  async require(topic: string): Promise<TopicRoute> {
    const route = await this.refresh(topic);
    if (!route) throw new TopicNotFoundError(topic);
    return route;
  }

  /** The error for a topic that has no route. A topic loses its route while its brokers are down. */
  async explainMissing(topic: string): Promise<RocketMQError> {
    const cluster = await this.nameServers.clusterInfo().catch(() => undefined);
    if (!cluster || Object.keys(cluster.brokerAddrTable).length > 0) return new TopicNotFoundError(topic);
    const problem = `No broker is registered with the name server, so the topic ${quote(topic)} has no route.`;
    const advice = 'Start a broker, or check that it uses this name server.';
    return new RocketMQError('NO_BROKER', `${problem} ${advice}`, { retriable: true });
  }

  /** What to tell the user if `address` has never answered. Undefined unless it came from a route. */
  adviceFor(address: string): string | undefined {
    const [brokerName] = this.brokersAt(address);
    if (brokerName === undefined || this.nameServers.isProxy) return undefined;
    return (
      `The broker ${quote(brokerName)} advertises this address, and clients connect to it whatever namesrvAddr is. ` +
      'If the broker is up, set its brokerIP1 to an address that this host can reach, and open its listenPort.'
    );
  }

  /** The broker's master, for which the topic's route is fetched if none is known. */
  async findMaster(brokerName: string, topic: string): Promise<string> {
    if (this.knownMaster(brokerName) === undefined && !(await this.lookUp(topic)))
      throw await this.explainMissing(topic);
    return this.master(brokerName);
  }

  /** Every broker that has been in a route. */
  get brokerNames(): string[] {
    return [...this.#brokers.keys()];
  }

  /** Notes a broker's addresses. */
  learn({ brokerName, brokerAddrs }: BrokerData): void {
    const master = this.#brokers.get(brokerName)?.[MASTER_ID];
    const keepMaster = master !== undefined && !Object.values(brokerAddrs).includes(master);
    this.#brokers.set(brokerName, keepMaster ? { [MASTER_ID]: master, ...brokerAddrs } : brokerAddrs);
  }

  /** A broker's addresses, the master's first. */
  addressesOf(brokerName: string): string[] {
    return Object.values(this.#brokers.get(brokerName) ?? {});
  }

  /** The brokers that `address` serves: one, or all of them behind a proxy. */
  brokersAt(address: string): string[] {
    return [...this.#brokers.keys()].filter((name) => this.addressesOf(name).includes(address));
  }

  /** The master's address, if one has ever been seen. */
  knownMaster(brokerName: string): string | undefined {
    return this.#brokers.get(brokerName)?.[MASTER_ID];
  }

  master(brokerName: string): string {
    const address = this.knownMaster(brokerName);
    if (address === undefined) throw new ConnectionError(`The broker ${quote(brokerName)} has no master at present.`);
    return address;
  }

  /** Where to read from: the preferred replica unless it is failing, then any that is not, then the master. */
  reader(brokerName: string, preferredId: number = MASTER_ID): string {
    const preferred = this.#brokers.get(brokerName)?.[preferredId];
    const { remoting } = this.#transport;
    if (preferred !== undefined && !remoting.isFailing(preferred)) return preferred;
    const addresses = this.addressesOf(brokerName);
    return addresses.find((address) => !remoting.isFailing(address)) ?? addresses[0] ?? this.master(brokerName);
  }

  async #fetch(topic: string): Promise<TopicRoute | undefined> {
    const body = await this.nameServers.route(this.#namespace.wrap(topic));
    if (body === undefined) {
      this.#topics.delete(topic);
      return undefined;
    }
    checkSize(topic, body);
    checkNotStatic(topic, body);
    for (const broker of body.brokerDatas) this.learn(broker);
    const route = toRoute(topic, body);
    if (this.#kept.has(topic)) this.#topics.set(topic, route);
    return route;
  }
}

function checkSize(topic: string, { queueDatas }: TopicRouteBody): void {
  const queues = queueDatas.reduce((sum, data) => sum + Math.max(data.readQueueNums, data.writeQueueNums), 0);
  if (queues <= MAX_QUEUES) return;
  throw new LimitExceededError(`The route of ${quote(topic)} has ${queues} queues, and the limit is ${MAX_QUEUES}.`);
}

function checkNotStatic(topic: string, { topicQueueMappingByBroker }: TopicRouteBody): void {
  if (Object.keys(topicQueueMappingByBroker ?? {}).length === 0) return;
  const message = `${quote(topic)} is a static topic, which this client does not support. Use an ordinary topic.`;
  throw new RocketMQError('NOT_SUPPORTED', message);
}

/** Reads `broker-b:4;broker-a:4`. Undefined if that is missing or malformed, in which case Java cannot send at all. */
function orderedQueuesOf(topic: string, orderTopicConf: string): MessageQueue[] | undefined {
  if (!/^[^:;]+:\d+(;[^:;]+:\d+)*;?$/.test(orderTopicConf)) return undefined;
  const counts = [...orderTopicConf.matchAll(/([^:;]+):(\d+)/g)].map(([, brokerName = '', count]) => ({
    brokerName,
    length: Number(count),
  }));
  const total = counts.reduce((sum, { length }) => sum + length, 0);
  if (total === 0 || total > MAX_QUEUES) return undefined;
  return counts.flatMap(({ brokerName, length }) =>
    Array.from({ length }, (_, queueId) => Object.freeze({ topic, brokerName, queueId })),
  );
}

function toRoute(topic: string, { brokerDatas, queueDatas, orderTopicConf }: TopicRouteBody): TopicRoute {
  const mastered = new Set(brokerDatas.filter((data) => MASTER_ID in data.brokerAddrs).map((data) => data.brokerName));
  const queues = (permission: number, count: 'readQueueNums' | 'writeQueueNums'): MessageQueue[] =>
    queueDatas
      .filter((data) => data.perm & permission)
      .flatMap(({ brokerName, [count]: length }) =>
        Array.from({ length }, (_, queueId) => Object.freeze({ topic, brokerName, queueId })),
      )
      .sort(compareQueues);
  return {
    brokerNames: brokerDatas.map((data) => data.brokerName).sort(),
    readQueues: queues(Permission.READ, 'readQueueNums'),
    writeQueues: queues(Permission.WRITE, 'writeQueueNums').filter((queue) => mastered.has(queue.brokerName)),
    readOnlyBrokers: queueDatas
      .filter(({ perm, writeQueueNums }) => !(perm & Permission.WRITE) || writeQueueNums === 0)
      .map(({ brokerName }) => brokerName),
    orderedQueues: orderedQueuesOf(topic, orderTopicConf ?? ''),
    queueCounts: queueDatas.map((data) => ({
      brokerName: data.brokerName,
      count: Math.max(data.readQueueNums, data.writeQueueNums),
    })),
    fetchedAt: now(),
  };
}
