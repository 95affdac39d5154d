import type { TopicRoute } from '../../client/routes';
import { checkSql } from '../../client/sql-check';
import type { MessageSelector } from '../../protocol/selector';
import type { Member } from './member';

/** Checks each SQL92 selector once, before it is used. */
export class SelectorCheck {
  readonly #member: Member;
  readonly #passed = new WeakSet<MessageSelector>();

  constructor(member: Member) {
    this.#member = member;
  }

  async check(topic: string, route: TopicRoute | undefined): Promise<void> {
    const { instance, config, subscriptions } = this.#member;
    const selector = subscriptions.selectorOf(topic);
    if (selector?.type !== 'SQL92' || this.#passed.has(selector)) return;
    const brokerNames = route?.brokerNames ?? [];
    await checkSql(instance, { consumerGroup: config.consumerGroup, topic, selector, brokerNames });
    if (brokerNames.length > 0) this.#passed.add(selector);
  }
}
