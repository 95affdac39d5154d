import { isRetryTopic } from '../../protocol/names';
import { ConsumeMode } from '../../protocol/pop-requests';
import { InvalidArgumentError, quote } from '../../support/errors';
import { boolean, integer, oneOf, type Resolved, type Rules, withDefault } from '../../support/options';
import type { ConsumerOptions } from '../consumer-options';

/** The most that Apache's own clients allow. */
export const MAX_INVISIBLE_MS = 12 * 3_600_000;
/** The strategies that a broker has. */
const BROKER_STRATEGIES = ['AVG', 'AVG_BY_CIRCLE'];

/** The options that make a push consumer pop. */
export interface PopOptions {
  /** `POP` shares messages, not queues, so any number of members can work. It needs RocketMQ 5. */
  readonly consumeMode?: ConsumeMode | undefined;
  /** In POP mode, how long after a crash a message comes back. A running listener's message is renewed at half this time. */
  readonly invisibleTimeMs?: number | undefined;
  /** If false, the brokers say which queues this member reads, and whether by pull or POP. It needs RocketMQ 5. */
  readonly clientRebalance?: boolean | undefined;
}

export const popRules = {
  consumeMode: withDefault(oneOf(Object.values(ConsumeMode)), 'PULL'),
  invisibleTimeMs: withDefault(integer(2000, MAX_INVISIBLE_MS), 60_000),
  clientRebalance: withDefault(boolean, true),
} satisfies Rules<PopOptions>;

type PopConfig = Resolved<typeof popRules>;
type Given = PopOptions &
  Pick<ConsumerOptions, 'offsetStore' | 'allocateMessageQueueStrategy'> & { orderlyLeaseMs?: unknown };

export function mayPop({ consumeMode, clientRebalance }: PopConfig): boolean {
  return consumeMode === 'POP' || !clientRebalance;
}

/** Refuses options that cannot work with POP, or that would be silently ignored. */
export function checkPopOptions(options: Given, config: PopConfig & Pick<ConsumerOptions, 'messageModel'>): void {
  const { consumeMode, invisibleTimeMs, offsetStore, orderlyLeaseMs, allocateMessageQueueStrategy: strategy } = options;
  const refuseIf = (isWrong: boolean, message: string): void => {
    if (isWrong) throw new InvalidArgumentError(message);
  };
  if (!mayPop(config)) {
    refuseIf(invisibleTimeMs !== undefined, `invisibleTimeMs has no effect without consumeMode: 'POP'.`);
    return;
  }
  const setting = config.clientRebalance ? `consumeMode: 'POP'` : 'clientRebalance: false';
  refuseIf(
    config.messageModel === 'BROADCASTING',
    `${setting} shares messages among the members, so it cannot broadcast. Leave it out, or give each process a group of its own.`,
  );
  refuseIf(
    offsetStore !== undefined,
    `With ${setting} the brokers keep the offsets. Leave out offsetStore, or use pull mode.`,
  );
  if (config.clientRebalance) {
    refuseIf(orderlyLeaseMs !== undefined, `orderlyLeaseMs is for pull mode. With ${setting}, write invisibleTimeMs.`);
    return;
  }
  refuseIf(
    consumeMode !== undefined,
    `With ${setting} the brokers choose the mode. Leave out consumeMode, or clientRebalance.`,
  );
  refuseIf(
    strategy !== undefined && !BROKER_STRATEGIES.includes(strategy.name),
    `With ${setting} the brokers share out the queues, and they have only AllocateMessageQueueAveragely and AllocateMessageQueueAveragelyByCircle.`,
  );
}

/** One unacknowledged pop of a retry topic can stop a broker from bringing back the messages of any group. */
export function checkPoppable(topic: string): void {
  if (!isRetryTopic(topic)) return;
  throw new InvalidArgumentError(
    `${quote(topic)} is a retry topic, and popping one damages the broker. The group's own retries arrive without a subscription. To read it all the same, use DefaultLitePullConsumer.`,
  );
}
