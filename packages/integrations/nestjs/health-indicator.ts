import type { ConsumerStatus } from '../../consumer/status';
import type { RocketMQConsumers } from './consumers';

/** The result of a check, in the form that `@nestjs/terminus` takes. It holds no address and no secret. */
export type RocketMQHealth = Record<
  string,
  {
    status: 'up' | 'down';
    /** For each group: whether it passes, and the codes of its problems. */
    groups: Record<string, { status: 'up' | 'down'; problems: string[] }>;
  }
>;

/** Checks the application's consumers, without a request to anyone. */
export class RocketMQHealthIndicator {
  readonly #consumers: RocketMQConsumers;

  /** @internal */
  constructor(consumers: RocketMQConsumers) {
    this.#consumers = consumers;
  }

  /** Up while every consumer is running and its brokers serve it. For a readiness probe. */
  ready(key = 'rocketmq'): RocketMQHealth {
    return this.#check(key, ({ ready }) => ready);
  }

  /** Down only when a restart would help. An unreachable cluster does not count. For a liveness probe. */
  live(key = 'rocketmq'): RocketMQHealth {
    return this.#check(key, ({ live }) => live);
  }

  #check(key: string, passes: (status: ConsumerStatus) => boolean): RocketMQHealth {
    const statuses = this.#consumers.all().map((consumer) => consumer.status());
    const groups = statuses.map((each) => {
      const problems = [...new Set(each.problems.map(({ code }) => code))];
      return [each.consumerGroup, { status: passes(each) ? 'up' : 'down', problems }] as const;
    });
    return { [key]: { status: statuses.every(passes) ? 'up' : 'down', groups: Object.fromEntries(groups) } };
  }
}
