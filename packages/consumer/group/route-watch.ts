import { TopicNotFoundError } from '../../client/errors';
import { fanOut } from '../../support/fan-out';
import type { TopicRoute } from '../../client/routes';
import { queueKey } from '../../protocol/message-queue';
import { quote, RocketMQError } from '../../support/errors';
import { now } from '../../support/time';
import type { Member } from './member';
import { asOutage } from '../health';

/** How long a broker that has left the route is expected back, in case it is only restarting. */
export const VANISHED_BROKER_MS = 120_000;

/** The routes of a consumer's topics, as it last read them. */
export class RouteWatch {
  readonly #member: Member;
  /** Undefined for a topic that the name servers do not know. */
  readonly #routes = new Map<string, TopicRoute | undefined>();
  /** Until when a broker may leave a topic's route or return to it. A queue has no owner until all members have seen that. */
  readonly #changingUntil = new Map<string, number>();

  constructor(member: Member) {
    this.#member = member;
  }

  get brokerNames(): string[] {
    return [...this.#routes.values()].flatMap((route) => route?.brokerNames ?? []);
  }

  /**
   * Topics whose route is expected to change soon: one that is missing, has just lost a broker, or is on a failing broker
   * that may get another master, and a retry topic that is not yet on every broker.
   */
  awaited(troubled: ReadonlySet<string>): string[] {
    const { topics, userTopics } = this.#member.subscriptions;
    const brokers = userTopics.flatMap((topic) => this.get(topic)?.brokerNames ?? []);
    return topics.filter((topic) => {
      const route = this.get(topic);
      if (now() < (this.#changingUntil.get(topic) ?? 0)) return true;
      if (route?.brokerNames.some((name) => troubled.has(name))) return true;
      return !route || (!userTopics.includes(topic) && brokers.some((name) => !route.brokerNames.includes(name)));
    });
  }

  /** Whether the name servers have answered about this topic. */
  has(topic: string): boolean {
    return this.#routes.has(topic);
  }

  get(topic: string): TopicRoute | undefined {
    return this.#routes.get(topic);
  }

  /** Resolves to whether anything changed. Rejects if no name server answers, and then keeps what it knew. */
  async refresh(topics: readonly string[]): Promise<boolean> {
    const { instance, health, subscriptions } = this.#member;
    try {
      const changes = await fanOut(topics, async (topic) => this.#update(topic, await instance.routes.refresh(topic)));
      health.clear('name servers');
      return changes.includes(true);
    } finally {
      for (const topic of this.#routes.keys()) {
        if (subscriptions.selectorOf(topic)) continue;
        this.#routes.delete(topic);
        this.#changingUntil.delete(topic);
        health.clear(`route ${topic}`);
      }
    }
  }

  reportFailure(error: unknown): void {
    this.#member.health.raise('name servers', '', asOutage('NAMESRV_UNREACHABLE', error));
  }

  #update(topic: string, route: TopicRoute | undefined): boolean {
    const { health, subscriptions } = this.#member;
    const [known, before] = [this.#routes.has(topic), this.#routes.get(topic)];
    this.#routes.set(topic, route);
    const changed = route?.readQueues.map(queueKey).join() !== before?.readQueues.map(queueKey).join();
    const gained = (route?.brokerNames.length ?? 0) - (before?.brokerNames.length ?? 0);
    if (gained !== 0) this.#changingUntil.set(topic, gained < 0 ? now() + VANISHED_BROKER_MS : 0);
    // A new group has no retry topic until its first heartbeat, so a missing one is not reported.
    if (subscriptions.userTopics.includes(topic)) {
      const problem = route ? problemWith(topic, route) : new TopicNotFoundError(topic);
      if (problem) health.raise(`route ${topic}`, topic, problem);
      else health.clear(`route ${topic}`);
      if (known && changed) health.emit('queuesChanged', { topic, queues: [...(route?.readQueues ?? [])] });
    }
    return changed || !known;
  }
}

/** Whether a broker has queues of the topic that no consumer can read. */
function problemWith(topic: string, { queueCounts, readQueues }: TopicRoute): RocketMQError | undefined {
  for (const { brokerName, count } of queueCounts) {
    const readable = readQueues.filter((queue) => queue.brokerName === brokerName).length;
    if (readable >= count) continue;
    const where = `${quote(topic)} on ${quote(brokerName)}`;
    if (readable > 0)
      return new RocketMQError(
        'UNREAD_QUEUES',
        `Only ${readable} of the ${count} queues of ${where} are read. Raise its readQueueNums to ${count}.`,
      );
    const advice = "Check its perm and readQueueNums, and the broker's brokerPermission.";
    return new RocketMQError('ACCESS_DENIED', `The topic ${where} is not readable. ${advice}`);
  }
  return undefined;
}
