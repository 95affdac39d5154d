import type Long from 'long';
import type { MessageExt } from '../../protocol/message-ext';
import { queueKey } from '../../protocol/message-queue';
import { Property } from '../../protocol/properties';
import { fanOut } from '../../support/fan-out';
import type { AdminContext } from '../admin-context';
import { findDiscarded, identityOf } from '../dead-letters';
import { type GroupView, offsetReached, selectorOf } from '../group-view';
import { firstStored } from '../queue-scan';
import type { MessageCopy } from './copies';

/** How far one group has got with a message. */
export interface GroupDelivery {
  /** The group. */
  readonly group: string;
  /**
   * `consumed` means that the group's offset has passed it, which a reset or a later start also does. `waiting`: the offset
   * has not. `filtered`: the running group's filter does not match it.
   */
  readonly state: 'waiting' | 'consumed' | 'filtered' | 'retrying' | 'dead' | 'discarded';
  /** How many failures the group's newest copy records. */
  readonly failures: number;
  /** Why it died, if the dead letter says. */
  readonly reason: string | undefined;
}

/** Works out what groups have done with messages. It asks for each offset and record once. */
export class GroupDeliveries {
  readonly #context: AdminContext;
  readonly #views: readonly GroupView[];
  readonly #offsets = new Map<string, Promise<number>>();
  readonly #discards = new Map<string, Promise<Map<string, Long>>>();

  constructor(context: AdminContext, views: readonly GroupView[]) {
    this.#context = context;
    this.#views = views;
  }

  /** Leaves out the groups that cannot have seen the message, as it is not in the topic. */
  async of(copies: readonly MessageCopy[]): Promise<GroupDelivery[]> {
    const deliveries = await fanOut(this.#views, async (view) => {
      const { group } = view;
      const newest =
        copies.findLast((copy) => copy.group === group) ?? copies.findLast((copy) => copy.kind === 'stored');
      if (!newest) return [];
      const { properties, reconsumeTimes } = newest.message;
      const reason = newest.kind === 'dead' ? properties[Property.DEAD_LETTER_REASON] : undefined;
      return [{ group, state: await this.#stateOf(view, newest), failures: newest.group ? reconsumeTimes : 0, reason }];
    });
    return deliveries.flat();
  }

  async #stateOf(view: GroupView, { kind, message }: MessageCopy): Promise<GroupDelivery['state']> {
    if (kind === 'delayed') return 'retrying';
    if (kind === 'dead') return (await this.#isDiscarded(view, message)) ? 'discarded' : 'dead';
    const { messageQueue: queue, queueOffset: from } = message;
    const selector = selectorOf(view, queue.topic);
    if (selector && !(await firstStored(this.#context, queue, { from, to: from + 1, selector }))) return 'filtered';
    const reached = await once(this.#offsets, `${view.group} ${queueKey(queue)}`, async () => {
      const { offset = 0 } = await this.#context.instance.queues.committed(view.group, queue);
      return offsetReached(view, queue, offset);
    });
    if (reached > from) return 'consumed';
    return kind === 'retry' ? 'retrying' : 'waiting';
  }

  async #isDiscarded({ group }: GroupView, letter: MessageExt): Promise<boolean> {
    const { brokerName } = letter.messageQueue;
    const discarded = await once(this.#discards, `${group} ${brokerName}`, () =>
      findDiscarded(this.#context, group, brokerName),
    );
    return discarded.get(identityOf(letter))?.greaterThan(letter.commitLogOffset) ?? false;
  }
}

function once<T>(cache: Map<string, T>, key: string, make: () => T): T {
  const value = cache.get(key) ?? make();
  cache.set(key, value);
  return value;
}
