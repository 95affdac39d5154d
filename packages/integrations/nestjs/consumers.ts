import type { DefaultMQPushConsumer } from '../../consumer/push/default-mq-push-consumer';
import { IllegalStateError, InvalidArgumentError, messageOf, quote, toRocketMQError } from '../../support/errors';
import { loggerRule } from '../../support/logger';
import type { FoundListener } from './find-listeners';
import { createGroupConsumer } from './group-consumer';
import type { ModuleConfig } from './module-options';

/** The consumers behind the `@RocketMQListener` methods, one for each group. Inject it to pause one or hear its events. */
export class RocketMQConsumers {
  readonly #config: ModuleConfig;
  #byGroup: Map<string, DefaultMQPushConsumer> | undefined;

  /** @internal */
  constructor(config: ModuleConfig) {
    this.#config = config;
  }

  /** The consumer of a group. It exists from `onModuleInit` on. */
  get(consumerGroup: string): DefaultMQPushConsumer {
    if (!this.#byGroup) throw new IllegalStateError('The consumers do not exist yet. Ask in onModuleInit or later.');
    const consumer = this.#byGroup.get(consumerGroup);
    if (consumer) return consumer;
    if (!this.#config.consume)
      throw new IllegalStateError('RocketMQModule has consume: false, so it has no consumers.');
    throw unknownGroup(consumerGroup, this.#byGroup);
  }

  /** All the consumers. There are none before `onModuleInit`. */
  all(): DefaultMQPushConsumer[] {
    return [...(this.#byGroup?.values() ?? [])];
  }

  /** @internal */
  async create(listeners: readonly FoundListener[]): Promise<void> {
    const config = this.#config;
    const byGroup = new Map<string, DefaultMQPushConsumer>();
    for (const group of new Set(listeners.map(({ consumerGroup }) => consumerGroup))) {
      const members = listeners.filter(({ consumerGroup }) => consumerGroup === group);
      byGroup.set(group, createGroupConsumer(group, members, config));
    }
    for (const group of config.groups.keys()) if (!byGroup.has(group)) throw unknownGroup(group, byGroup);
    if (!config.consume) byGroup.clear();
    this.#byGroup = byGroup;
    for (const consumer of byGroup.values()) await config.onClient?.(consumer);
  }

  /** @internal */
  async start(): Promise<void> {
    if (!this.#config.waitForCluster) {
      await Promise.all(this.all().map((consumer) => consumer.start()));
      return;
    }
    // Not awaited: Nest would neither serve a health route nor act on SIGTERM meanwhile.
    for (const consumer of this.all()) {
      consumer.start({ waitForCluster: true }).catch((error: unknown) => {
        const { code } = toRocketMQError(error);
        if (code === 'START_CANCELLED') return;
        const fields = { consumerGroup: consumer.consumerGroup, code };
        loggerRule(this.#config.consumer.logger, 'logger').error(
          fields,
          `A consumer could not start. ${messageOf(error)}`,
        );
      });
    }
  }

  /** @internal */
  async shutdown(): Promise<void> {
    await Promise.all(this.all().map((consumer) => consumer.shutdown()));
  }
}

function unknownGroup(group: string, known: ReadonlyMap<string, unknown>): InvalidArgumentError {
  const groups = [...known.keys()].map((name) => quote(name)).join(', ') || 'none';
  return new InvalidArgumentError(`No @RocketMQListener has the group ${quote(group)}. The groups are: ${groups}.`);
}
