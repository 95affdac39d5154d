import { ResponseCode } from '../protocol/codes';
import { type MessageSelector, toSubscriptionData } from '../protocol/selector';
import { sqlProblem } from '../protocol/sql-syntax';
import { quote, RocketMQError } from '../support/errors';
import { wallClock } from '../support/time';
import { isRefusal } from './errors';
import type { MQClientInstance } from './mq-client-instance';

/** An SQL92 selector, who is to pull with it, and from where. */
export interface SqlUse {
  readonly consumerGroup: string;
  readonly topic: string;
  readonly selector: MessageSelector;
  readonly brokerNames: readonly string[];
}

/** Checks an SQL92 selector, here and with the brokers: on a pull, one that does not compile matches everything. */
export async function checkSql(
  instance: MQClientInstance,
  { consumerGroup, topic, selector, brokerNames }: SqlUse,
): Promise<void> {
  const refusal = (why: string, options?: ErrorOptions): RocketMQError =>
    new RocketMQError('SELECTOR_REFUSED', `The SQL92 selector ${quote(selector.expression)} ${why}`, options);
  const problem = sqlProblem(selector.expression);
  if (problem) throw refusal(`is not valid. ${problem}`);
  if (brokerNames.length === 0) return;

  const owner = { consumerGroup, clientId: instance.clientId };
  // In brackets, a word that this broker does not know is an error, where otherwise it would end the selector.
  const data = { ...toSubscriptionData(topic, selector, wallClock()), subString: `(${selector.expression})` };
  const answers = await Promise.allSettled(
    brokerNames.map((name) => instance.groups.checkSubscription(name, owner, data)),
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
}
