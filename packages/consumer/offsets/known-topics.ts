import pLimit from 'p-limit';
import { fanOut } from '../../support/fan-out';
import type { MQClientInstance } from '../../client/mq-client-instance';
import type { MessageQueue } from '../../protocol/message-queue';
import { ConnectionError, isOutage, RocketMQError } from '../../support/errors';
import type { GroupNotes, NoteKey } from './group-notes';
import type { KnownTopics, OffsetStore } from './offset-store';

/** On how many brokers a missing topic is noted, so that one of them may be down at the next start. */
const COPIES = 2;
/** Every broker has this topic, whatever its settings. */
const TOPIC_ON_ALL_BROKERS = 'SELF_TEST_TOPIC';

/** For a store that is not the broker's. It keeps a deleted topic's offsets, so only a missing topic needs an entry. */
export class TopicsInStore implements KnownTopics {
  readonly #store: OffsetStore;

  constructor(store: OffsetStore) {
    this.#store = store;
  }

  async has(topic: string): Promise<boolean> {
    return (await this.#store.read(anyQueueOf(topic))) !== undefined;
  }

  async ensure(topic: string, brokerNames: readonly string[]): Promise<boolean> {
    if (brokerNames.length > 0 || (await this.has(topic))) return true;
    await this.#store.write([{ queue: anyQueueOf(topic), offset: 0 }]);
    return false;
  }
}

/** For offsets on the brokers. 5.x refuses them for a missing topic, and deletes them with their topic. */
export class TopicsOnBrokers implements KnownTopics {
  readonly #instance: MQClientInstance;
  readonly #notes: GroupNotes;
  /** Of two first writes that arrive together, a broker may keep only one: see `QueueApi.commit`. */
  readonly #oneAtATime = pLimit(1);

  constructor(instance: MQClientInstance, notes: GroupNotes) {
    this.#instance = instance;
    this.#notes = notes;
  }

  async has(topic: string, brokerNames: readonly string[]): Promise<boolean> {
    const asked = new Set([...brokerNames, ...(await this.#brokersOf(this.#notes.retryTopic))]);
    return (await fanOut(asked, (brokerName) => this.#notes.read(noteOf(topic, brokerName)))).some(Boolean);
  }

  async ensure(topic: string, brokerNames: readonly string[]): Promise<boolean> {
    if (brokerNames.length === 0) return this.#ensureMissing(topic);
    return (await fanOut(brokerNames, (brokerName) => this.#ensureOn(topic, brokerName))).every(Boolean);
  }

  async #ensureOn(topic: string, brokerName: string): Promise<boolean> {
    const key = noteOf(topic, brokerName);
    if (await this.#notes.read(key)) return true;
    await this.#oneAtATime(() => this.#notes.write(key, 1));
    return false;
  }

  /** Any broker can store the note, since the next start finds that broker in the retry topic's route. */
  async #ensureMissing(topic: string): Promise<boolean> {
    const retryBrokers = await this.#brokersOf(this.#notes.retryTopic);
    const results: boolean[] = [];
    const failures: unknown[] = [];
    for (const brokerName of retryBrokers.length > 0 ? retryBrokers : await this.#allBrokers()) {
      if (results.length === COPIES || failures.filter(isOutage).length === COPIES) break;
      try {
        if (retryBrokers.length === 0) await this.#notes.createRetryTopic(brokerName);
        results.push(await this.#ensureOn(topic, brokerName));
      } catch (error) {
        failures.push(error);
      }
    }
    if (results.length > 0) return results.every(Boolean);
    throw failures.length > 0 ? failures[0] : new ConnectionError('The name server lists no broker.');
  }

  async #brokersOf(topic: string): Promise<readonly string[]> {
    return (await this.#instance.routes.refresh(topic))?.brokerNames ?? [];
  }

  async #allBrokers(): Promise<readonly string[]> {
    const { routes } = this.#instance;
    // A proxy does not list the cluster, but it gives routes.
    const cluster = await routes.nameServers.clusterInfo().catch(() => undefined);
    if (!cluster) {
      const brokerNames = await this.#brokersOf(TOPIC_ON_ALL_BROKERS);
      if (brokerNames.length > 0) return brokerNames;
      throw new RocketMQError('NOT_SUPPORTED', 'namesrvAddr seems to be a proxy, which does not list brokers.');
    }
    const brokers = Object.values(cluster.brokerAddrTable);
    for (const broker of brokers) routes.learn(broker);
    return brokers.map(({ brokerName }) => brokerName).sort();
  }
}

function anyQueueOf(topic: string): MessageQueue {
  return { topic, brokerName: '*', queueId: 0 };
}

function noteOf(topic: string, brokerName: string): NoteKey {
  return { brokerName, topic, index: 0 };
}
