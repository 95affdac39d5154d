import { isRefusal } from '../../client/errors';
import type { TopicRoute } from '../../client/routes';
import { ResponseCode } from '../../protocol/codes';
import { type MessageSelector, toSubscriptionData } from '../../protocol/selector';
import { sqlProblem } from '../../protocol/sql-syntax';
import { quote, RocketMQError } from '../../remoting/errors';
import type { ConsumerParts } from '../consumer-parts';

/** Checks each SQL92 selector, here and with the brokers, before it is used: on a pull, one that does not compile matches everything. */
export class SelectorCheck {
  readonly #parts: ConsumerParts;
  readonly #passed = new WeakSet<MessageSelector>();

  constructor(parts: ConsumerParts) {
    this.#parts = parts;
  }

  async check(topic: string, route: TopicRoute | undefined): Promise<void> {
    const { instance, config, subscriptions } = this.#parts;
    const selector = subscriptions.selectorOf(topic);
    if (selector?.type !== 'SQL92' || this.#passed.has(selector)) return;
    const refusal = (why: string, options?: ErrorOptions): RocketMQError =>
      new RocketMQError('SELECTOR_REFUSED', `The SQL92 selector ${quote(selector.expression)} ${why}`, options);
    const problem = sqlProblem(selector.expression);
    if (problem) throw refusal(`is not valid. ${problem}`);
    if (!route?.brokerNames.length) return;

    const owner = { consumerGroup: config.consumerGroup, clientId: instance.clientId };
    // In brackets, a word that this broker does not know is an error, where otherwise it would end the selector.
    const data = {
      ...toSubscriptionData(topic, selector, subscriptions.version),
      subString: `(${selector.expression})`,
    };
    const answers = await Promise.allSettled(
      route.brokerNames.map((name) => instance.groups.checkSubscription(name, owner, data)),
    );
    const failures = answers.flatMap((answer): unknown[] => (answer.status === 'rejected' ? [answer.reason] : []));
    for (const cause of failures) {
      if (isRefusal(cause, ResponseCode.SUBSCRIPTION_PARSE_FAILED)) {
        throw refusal(`is not valid for this broker; 4.x has no CONTAINS, STARTSWITH or ENDSWITH. ${cause.message}`, {
          cause,
        });
      }
      if (isRefusal(cause, ResponseCode.SYSTEM_ERROR) && cause.code !== 'ACCESS_DENIED') {
        throw refusal(`needs enablePropertyFilter=true on the broker. ${cause.message}`, { cause });
      }
    }
    if (failures.length === answers.length) throw failures[0];
    this.#passed.add(selector);
  }
}
