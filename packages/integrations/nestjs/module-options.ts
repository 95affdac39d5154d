import type { FactoryProvider, ModuleMetadata } from '@nestjs/common';
import { clientAdvice, type ClientOptions, clientRules } from '../../client/client-options';
import type { DefaultMQPushConsumer } from '../../consumer/push/default-mq-push-consumer';
import { pushAdvice, type PushConsumerOptions, pushRules } from '../../consumer/push/push-options';
import type { DefaultMQProducer, ProducerOptions } from '../../producer';
import { quote } from '../../support/errors';
import { boolean, callback, optional, readOptions, refuse, type Rule, withDefault } from '../../support/options';
import { nestLogger } from './nest-logger';

/** The options of a group's push consumer. */
export type GroupOptions = Omit<PushConsumerOptions, 'consumerGroup'>;

/** The options of `RocketMQModule`. Those for the connection apply to the producer and to every consumer. */
export interface RocketMQModuleOptions extends ClientOptions {
  /** The options of the injectable `DefaultMQProducer`. Default: `{ producerGroup: 'nestjs' }`. */
  readonly producer?: ProducerOptions | undefined;
  /** Options for every group. Those of a `@RocketMQListener` take priority. */
  readonly consumer?: GroupOptions | undefined;
  /** Options by group name. They take priority over those of a `@RocketMQListener`. */
  readonly groups?: Readonly<Record<string, GroupOptions>> | undefined;
  /** False starts no listener, for a process that only sends. Default true. */
  readonly consume?: boolean | undefined;
  /** Lets the application start while the cluster is unreachable. It is not ready until then. Default false. */
  readonly waitForCluster?: boolean | undefined;
  /** Called with the producer and each consumer before it starts. Pass `instrument` here for OpenTelemetry. */
  readonly onClient?: ((client: DefaultMQProducer | DefaultMQPushConsumer) => unknown) | undefined;
}

/** The options of `RocketMQModule.forRootAsync`. */
export interface RocketMQModuleAsyncOptions extends Pick<ModuleMetadata, 'imports'> {
  /** Gives the module's options. */
  readonly useFactory: FactoryProvider<RocketMQModuleOptions>['useFactory'];
  /** The providers that `useFactory` is called with. */
  readonly inject?: FactoryProvider['inject'];
}

/** Rules that check only the names of options. The client that gets them checks the values, once all are merged. */
function namesOf(rules: object): Record<string, Rule<unknown>> {
  return Object.fromEntries(Object.keys(rules).map((name) => [name, (value: unknown) => value]));
}

/** An option that is undefined must not hide one of lower priority. */
export function withoutUndefined<T extends object>(options: T): T {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)) as T;
}

const { consumerGroup: _, ...groupRules } = pushRules;
export const groupOptionNames = namesOf(groupRules);

const object: Rule<object> = (value, name) =>
  typeof value === 'object' && value !== null && !(Symbol.iterator in value)
    ? value
    : refuse(name, 'a plain object', value);

const group: Rule<GroupOptions> = (value = {}, name) =>
  withoutUndefined(readOptions(`RocketMQModule's ${name}`, value, groupOptionNames, groupAdvice));

const groupAdvice = {
  ...pushAdvice,
  consumerGroup: 'Give it to @RocketMQListener.',
  topic: 'Give it to @RocketMQListener.',
};

const groups: Rule<ReadonlyMap<string, GroupOptions>> = (value = {}, name) =>
  new Map(Object.entries(object(value, name)).map(([key, each]) => [key, group(each, `${name}[${quote(key)}]`)]));

const rules = {
  producer: withDefault(object, { producerGroup: 'nestjs' }),
  consumer: group,
  groups,
  consume: withDefault(boolean, true),
  waitForCluster: withDefault(boolean, false),
  onClient: optional(callback<NonNullable<RocketMQModuleOptions['onClient']>>()),
};

const advice = {
  ...clientAdvice,
  producerGroup: 'Write producer: { producerGroup }.',
  consumerGroup: 'Give it to @RocketMQListener.',
  isGlobal: 'The module is always global.',
};

/** The module's options, checked, with the connection's merged into those of the producer and the consumers. */
export class ModuleConfig {
  readonly producer: ProducerOptions;
  readonly consumer: GroupOptions;
  readonly groups: ReadonlyMap<string, GroupOptions>;
  readonly consume: boolean;
  readonly waitForCluster: boolean;
  readonly onClient: RocketMQModuleOptions['onClient'];

  constructor(options: RocketMQModuleOptions) {
    const { producer, consumer, groups, consume, waitForCluster, onClient, ...client } = readOptions(
      'RocketMQModule',
      options,
      { ...namesOf(clientRules), ...rules },
      advice,
    );
    const shared = { logger: nestLogger(), ...withoutUndefined(client) };
    this.producer = { ...shared, ...withoutUndefined(producer as ProducerOptions) };
    this.consumer = { ...shared, ...consumer };
    this.groups = groups;
    this.consume = consume;
    this.waitForCluster = waitForCluster;
    this.onClient = onClient;
  }

  /** Keeps a deep inspection of a provider away from the credentials. */
  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return 'ModuleConfig';
  }
}
