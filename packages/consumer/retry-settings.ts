import { BrokerError } from '../client/errors';
import type { MQClientInstance } from '../client/mq-client-instance';
import { SerialTask } from '../support/serial-task';
import { ResponseCode, VERSION_5 } from '../protocol/codes';
import { parseBody } from '../protocol/json';
import { retryTopicOf } from '../protocol/names';
import { Requests } from '../protocol/requests';
import { isOutage, quote, RocketMQError } from '../support/errors';
import { now, sleep } from '../support/time';
import type { Health } from './health';

/** How long it takes until settings that were wrong, or could not be read, are asked for again. */
const ASK_AGAIN_MS = 30_000;
/** A 4.x broker only gives the settings of all its groups together. They are read at 2 MB a second at most. */
const TABLE_BYTES_PER_MS = 2000;

interface GroupSettings {
  readonly retryQueueNums?: unknown;
}

/**
 * Knows whether one broker keeps what a group sends back.
 *
 * A broker answers a send-back with success even if it stores nothing (`retryQueueNums` is 0), or stores the copy where
 * nobody reads it (`retryQueueNums` is more than the retry topic has queues).
 */
export class RetrySettings {
  readonly #instance: MQClientInstance;
  readonly #health: Health;
  readonly #consumerGroup: string;
  readonly #brokerName: string;
  readonly #read = new SerialTask(() => this.#update());
  #keeps = false;
  #readAt = -Infinity;
  #tableDueAt: number | undefined;

  constructor(instance: MQClientInstance, health: Health, consumerGroup: string, brokerName: string) {
    this.#instance = instance;
    this.#health = health;
    this.#consumerGroup = consumerGroup;
    this.#brokerName = brokerName;
  }

  /** Whether a send-back is worth trying. */
  async seemSafe(): Promise<boolean> {
    return this.#keeps || (now() - this.#readAt > ASK_AGAIN_MS && this.areSafe());
  }

  /** Reads the settings again, as they can change at any time. Calls that wait together share one read. */
  async areSafe(): Promise<boolean> {
    await this.#read.run();
    return this.#keeps;
  }

  async #update(): Promise<void> {
    try {
      const problem = this.#problemWith((await this.#fetch())?.retryQueueNums);
      const isNews = this.#keeps || now() - this.#readAt > ASK_AGAIN_MS;
      if (problem && isNews) this.#health.fault(this.#brokerName, problem);
      this.#keeps = !problem;
      this.#readAt = now();
    } catch (error) {
      this.#keeps = false;
      // A proxy does not serve these requests, and an ACL may deny them.
      const isTemporary = isOutage(error) || (error instanceof BrokerError && error.retriable);
      this.#readAt = isTemporary ? -Infinity : now();
    }
  }

  async #fetch(): Promise<GroupSettings | null | undefined> {
    const { caller, namespace } = this.#instance;
    const group = this.#consumerGroup;
    if (this.#tableDueAt === undefined) {
      const accept = [ResponseCode.REQUEST_CODE_NOT_SUPPORTED];
      const reply = await caller.call(this.#brokerName, Requests.groupSettings, { group }, { accept });
      if (reply.code === ResponseCode.SUCCESS) return parseBody(reply.body) as GroupSettings | null;
    } else if (now() < this.#tableDueAt) await sleep(this.#tableDueAt - now());
    const { body, version } = await caller.call(this.#brokerName, Requests.allGroupSettings, {});
    this.#tableDueAt = version < VERSION_5 ? now() + body.length / TABLE_BYTES_PER_MS : undefined;
    const table = parseBody(body) as { subscriptionGroupTable: Record<string, GroupSettings | undefined> };
    return table.subscriptionGroupTable[namespace.wrap(group)];
  }

  #problemWith(retryQueueNums: unknown): RocketMQError | undefined {
    if (typeof retryQueueNums !== 'number') throw new TypeError('The broker did not give retryQueueNums.');
    const brokerName = this.#brokerName;
    const topic = retryTopicOf(this.#consumerGroup);
    const route = this.#instance.routes.cached(topic);
    // Where the retry topic does not exist yet, the broker makes it with as many queues as the setting says.
    const readable = route?.brokerNames.includes(brokerName)
      ? route.readQueues.filter((queue) => queue.brokerName === brokerName).length
      : retryQueueNums;
    if (retryQueueNums > 0 && retryQueueNums <= readable) return undefined;
    return new RocketMQError(
      'RETRY_QUEUES_WRONG',
      `The group ${quote(this.#consumerGroup)} has retryQueueNums=${retryQueueNums} on ${quote(brokerName)}, and ` +
        `${quote(topic)} has ${readable} readable queues there, so that broker would drop failed messages. They are ` +
        'sent to the retry topic directly, or else kept and retried in this process. Set both numbers to 1.',
    );
  }
}
