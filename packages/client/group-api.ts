import type * as Body from '../protocol/bodies';
import { readConnections, readConsumeStats, readLockReply, readMembers } from '../protocol/bodies-checked';
import { ResponseCode } from '../protocol/codes';
import { entriesOf } from '../protocol/json';
import type { MessageQueue } from '../protocol/message-queue';
import type { Namespace } from '../protocol/names';
import { Requests } from '../protocol/requests';
import { type BrokerCaller, subjectOf } from './broker-caller';

/** How far a group has come on one queue. */
export interface QueueProgress {
  readonly queue: MessageQueue;
  readonly brokerOffset: number;
  /** 0 when nothing is stored. */
  readonly consumerOffset: number;
  /** When the last consumed message was stored, or 0. */
  readonly lastTimestamp: number;
}

/** Whose locks, under which group name. */
export interface LockOwner {
  readonly consumerGroup: string;
  readonly clientId: string;
}

/** Typed requests about a consumer group: members, locks and progress. Names go in and come out without the namespace. */
export class GroupApi {
  readonly #caller: BrokerCaller;
  readonly #namespace: Namespace;

  constructor(caller: BrokerCaller, namespace: Namespace) {
    this.#caller = caller;
    this.#namespace = namespace;
  }

  /** The ids of the connected members, one per connection. A broker that knows none refuses with SYSTEM_ERROR. */
  async members(brokerName: string, consumerGroup: string, address?: string): Promise<string[]> {
    const reply = await this.#caller.call(brokerName, Requests.members, { consumerGroup }, { address });
    return readMembers(reply.body).consumerIdList;
  }

  /** The members and the group's one subscription table, or undefined when no member is connected. */
  async connections(brokerName: string, consumerGroup: string): Promise<Body.ConnectionsBody | undefined> {
    const accept = [ResponseCode.CONSUMER_NOT_ONLINE];
    const reply = await this.#caller.call(brokerName, Requests.connections, { consumerGroup }, { accept });
    if (reply.code !== ResponseCode.SUCCESS) return undefined;
    const body = readConnections(reply.body);
    const subscriptions = Object.values(body.subscriptionTable).map((data) => {
      const topic = this.#namespace.unwrap(data.topic);
      return [topic, { ...data, topic }] as const;
    });
    return { ...body, subscriptionTable: Object.fromEntries(subscriptions) };
  }

  /** Takes or renews locks, and gives the queues that were granted. */
  async lock(
    brokerName: string,
    owner: LockOwner,
    queues: readonly MessageQueue[],
    address?: string,
  ): Promise<MessageQueue[]> {
    const options = { ...this.#lockOptions(owner, queues), address };
    const reply = await this.#caller.call(brokerName, Requests.lock, {}, options);
    return readLockReply(reply.body).lockOKMQSet.map((queue) => this.#namespace.unwrapQueue(queue));
  }

  /** Releases those of the locks that `owner` holds. */
  async unlock(brokerName: string, owner: LockOwner, queues: readonly MessageQueue[], address?: string): Promise<void> {
    await this.#caller.call(brokerName, Requests.unlock, {}, { ...this.#lockOptions(owner, queues), address });
  }

  /** Without `topic`: every queue of each topic on which the group has a stored offset. */
  async progress(brokerName: string, consumerGroup: string, topic?: string): Promise<QueueProgress[]> {
    const reply = await this.#caller.call(brokerName, Requests.consumeStats, { consumerGroup, topic });
    const { offsetTable } = readConsumeStats(reply.body);
    return entriesOf(offsetTable).map(([queue, offsets]) => ({
      ...offsets,
      queue: this.#namespace.unwrapQueue(queue),
    }));
  }

  /** Has the broker compile a selector. */
  async checkSubscription(brokerName: string, owner: LockOwner, data: Body.SubscriptionData): Promise<void> {
    const body: Body.CheckSubscriptionBody = {
      clientId: owner.clientId,
      group: this.#namespace.wrap(owner.consumerGroup),
      subscriptionData: { ...data, topic: this.#namespace.wrap(data.topic) },
    };
    const subject = subjectOf(data.topic, owner.consumerGroup);
    await this.#caller.call(brokerName, Requests.checkSubscription, {}, { body, subject });
  }

  #lockOptions(
    { consumerGroup, clientId }: LockOwner,
    queues: readonly MessageQueue[],
  ): { body: Body.LockBody; subject: string } {
    const mqSet = queues.map((queue) => this.#namespace.wrapQueue(queue));
    const body = { consumerGroup: this.#namespace.wrap(consumerGroup), clientId, mqSet };
    return { body, subject: subjectOf(queues[0]?.topic, consumerGroup) };
  }
}
