import { randomUUID } from 'node:crypto';
import { clearInterval, setInterval } from '../../remoting/timers';
import { fanOut } from '../../client/fan-out';
import { MessageFlag, VERSION_5 } from '../../protocol/codes';
import { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';
import { retryTopicOf } from '../../protocol/names';
import { decodeProperties, encodeProperties, Property } from '../../protocol/properties';
import { Requests } from '../../protocol/requests';
import { quote, RocketMQError, TimeoutError } from '../../remoting/errors';
import {
  boolean,
  callback,
  optional,
  readOptions,
  refuse,
  type Rule,
  type Rules,
  text,
  withDefault,
} from '../../remoting/options';
import { Backoff, now } from '../../remoting/time';
import type { AdminContext } from './admin-context';
import { deadLetterQueues, findWaiting, identityOf, readAt, retryQueues } from './dead-letters';
import type { GroupView } from './group-view';
import { scanStored } from './queue-scan';

/** The options of `MQAdmin.redrive`. */
export interface RedriveOptions {
  /** Only these, by `msgId` or `offsetMsgId`. Default: all that are waiting. */
  readonly msgIds?: readonly string[] | undefined;
  /** Says what would be redriven, and sends nothing. */
  readonly dryRun?: boolean | undefined;
  /** Called after each message. */
  readonly onProgress?: ((done: number, total: number) => void) | undefined;
}

/** What a redrive did, or would do. */
export interface RedriveResult {
  /** The `msgId` of each message that the group gets again. */
  readonly redriven: string[];
  /** Those of `msgIds` that were redriven before and have not died again. */
  readonly alreadyRedriven: string[];
  /** Those of `msgIds` that are not among the group's dead letters. */
  readonly notFound: string[];
}

const idsRule: Rule<Set<string>> = (value, name) =>
  Array.isArray(value)
    ? new Set(value.map((id) => text(id, `Each of ${name}`)))
    : refuse(name, 'an array of ids', value);

const redriveRules = {
  msgIds: optional(idsRule),
  dryRun: withDefault(boolean, false),
  onProgress: optional(callback<(done: number, total: number) => void>()),
} satisfies Rules<RedriveOptions>;

const NO_LIMIT = 2 ** 31 - 1;
const LOCK_RENEWAL_MS = 20_000;
const CONFIRM_EVERY = 1000;
const CONFIRM_TIMEOUT_MS = 30_000;
/** What would make a broker hold the copy back, or treat it as half of a transaction. */
const STALE_PROPERTY = /^(DELAY|REAL_TOPIC|REAL_QID|TRAN_MSG|WAIT|TIMER_\w+|__CRC32#)$/;

export async function redrive(context: AdminContext, view: GroupView, options: RedriveOptions): Promise<RedriveResult> {
  const { msgIds, dryRun, onProgress } = readOptions('redrive', options, redriveRules);
  const { group } = view;
  if (view.broadcasts || view.pulls) {
    const problem = `${quote(group)} ${view.broadcasts ? 'broadcasts' : 'pulls'}, so it does not read the retry topic that a redrive sends to.`;
    throw new RocketMQError('NOT_SUPPORTED', `${problem} Read its dead letters and handle them yourself.`);
  }
  const queues = await deadLetterQueues(context, group);
  const [found, taken] = [new Set<string>(), new Set<string>()];
  const namesOf = (letter: MessageExt): string[] => [letter.msgId, letter.offsetMsgId].filter((id) => msgIds?.has(id));
  const wanted = (letter: MessageExt): boolean => !msgIds || namesOf(letter).map((id) => found.add(id)).length > 0;

  const redriven: string[] = [];
  await whileLocked(context, group, dryRun ? [] : queues, async () => {
    const plans = await fanOut(queues, async (queue) => ({
      queue,
      offsets: await findWaiting(context, group, queue, wanted),
    }));
    const total = plans.reduce((sum, { offsets }) => sum + offsets.length, 0);
    for (const { queue, offsets } of plans.filter((plan) => plan.offsets.length > 0)) {
      const courier = dryRun ? undefined : await Courier.open(context, view, queue);
      for await (const records of readAt(context, queue, offsets)) {
        for (const index of records.positions.keys()) {
          const letter = new MessageExt(records, index);
          await courier?.send(letter);
          for (const id of namesOf(letter)) taken.add(id);
          redriven.push(letter.msgId);
          onProgress?.(redriven.length, total);
        }
      }
      await courier?.confirm();
    }
  });
  const rest = [...(msgIds ?? [])].filter((id) => !taken.has(id));
  return {
    redriven,
    alreadyRedriven: rest.filter((id) => found.has(id)),
    notFound: rest.filter((id) => !found.has(id)),
  };
}

/**
 * Keeps other redrives of the group out, by the brokers' queue locks. After a failure the locks are left to expire,
 * since copies may still be on their way that another run would not see.
 */
async function whileLocked(
  { instance }: AdminContext,
  group: string,
  queues: readonly MessageQueue[],
  work: () => Promise<void>,
): Promise<void> {
  // Under the group's own name, a lock would make a 5.x broker dead-letter the group's retries.
  const owner = { consumerGroup: retryTopicOf(group), clientId: `redrive-${randomUUID()}` };
  const lock = (queue: MessageQueue): Promise<MessageQueue[]> => instance.groups.lock(queue.brokerName, owner, [queue]);
  const unlock = (): Promise<unknown> =>
    Promise.allSettled(queues.map((queue) => instance.groups.unlock(queue.brokerName, owner, [queue])));
  // One by one, so that of two runs that start together one gets them all.
  for (const queue of queues) {
    if ((await lock(queue)).length > 0) continue;
    await unlock();
    const message = `Another redrive of ${quote(group)} is running, or has failed within the last minute. Try again later.`;
    throw new RocketMQError('REDRIVE_IN_PROGRESS', message, { retriable: true });
  }
  const renewal = setInterval(() => void Promise.allSettled(queues.map(lock)), LOCK_RENEWAL_MS).unref();
  await work().finally(() => clearInterval(renewal));
  await unlock();
}

/** Takes one broker's dead letters to the retry topic there, and sees that they arrive. */
class Courier {
  readonly #context: AdminContext;
  readonly #group: string;
  readonly #deadLetters: MessageQueue;
  /** How far the retry queues and the dead-letter queue have been watched. */
  readonly #cursors: Map<MessageQueue, number>;
  /** By identity. `copyId` is where the broker put the copy, if it said. */
  readonly #unconfirmed = new Map<string, { position: string; copyId: string | undefined }>();
  /**
   * A fresh send starts the count of failures from 0. But while the group holds a lock, as orderly ones do, a 5.x broker
   * silently makes a new dead letter of it. Sending the letter back gets past that, though it keeps the count.
   */
  #sendsBack: boolean;
  #confirmed = false;

  private constructor(
    context: AdminContext,
    group: string,
    deadLetters: MessageQueue,
    cursors: Map<MessageQueue, number>,
    sendsBack: boolean,
  ) {
    this.#context = context;
    this.#group = group;
    this.#deadLetters = deadLetters;
    this.#cursors = cursors;
    this.#sendsBack = sendsBack;
  }

  static async open(context: AdminContext, { group, members }: GroupView, deadLetters: MessageQueue): Promise<Courier> {
    const { queues, sender } = context.instance;
    const known = await retryQueues(context, group, deadLetters.brokerName);
    const retries = known.length > 0 ? known : [{ ...deadLetters, topic: retryTopicOf(group), queueId: 0 }];
    const cursors = await fanOut(
      [...retries, deadLetters],
      async (queue) => [queue, await queues.maxOffset(queue)] as const,
    );
    const sendsBack = members.some((member) => member.orderly) && (await sender.version(deadLetters)) >= VERSION_5;
    return new Courier(context, group, deadLetters, new Map(cursors), sendsBack);
  }

  async send(letter: MessageExt): Promise<void> {
    const position = letter.commitLogOffset.toString();
    const copyId = this.#sendsBack ? undefined : await this.#sendAfresh(letter);
    if (copyId === undefined) await this.#sendBack(position);
    this.#unconfirmed.set(identityOf(letter), { position, copyId });
    // The first shows which way works, before many go the wrong one.
    if (!this.#confirmed || this.#unconfirmed.size >= CONFIRM_EVERY) await this.confirm();
  }

  /** Waits until every copy can be read in the retry topic, which is what tells a later run that it is done. */
  async confirm(): Promise<void> {
    const [deadline, backoff] = [now() + CONFIRM_TIMEOUT_MS, new Backoff(5, 200)];
    while (this.#unconfirmed.size > 0) {
      if (now() > deadline) {
        const where = `${quote(retryTopicOf(this.#group))} on ${quote(this.#deadLetters.brokerName)}`;
        throw new TimeoutError(`${this.#unconfirmed.size} redriven messages have not appeared in ${where}.`);
      }
      await backoff.wait(this.#context.signal);
      for (const [queue, from] of this.#cursors) await this.#watch(queue, from);
    }
    this.#confirmed = true;
  }

  async #watch(queue: MessageQueue, from: number): Promise<void> {
    const to = await this.#context.instance.queues.maxOffset(queue);
    for await (const copy of scanStored(this.#context, queue, { from, to })) {
      const identity = identityOf(copy);
      const sent = this.#unconfirmed.get(identity);
      if (queue !== this.#deadLetters) {
        this.#unconfirmed.delete(identity);
      } else if (sent?.copyId === copy.offsetMsgId) {
        this.#sendsBack = true;
        await this.#sendBack(sent.position);
      }
    }
    this.#cursors.set(queue, to);
  }

  async #sendAfresh(letter: MessageExt): Promise<string> {
    const { body, flag, sysFlag, bornTimestamp, properties } = MessageExt.storedForm(letter);
    const kept = Object.entries(decodeProperties(properties)).filter(([name]) => !STALE_PROPERTY.test(name));
    const reply = await this.#context.instance.sender.send({
      producerGroup: this.#group,
      queue: { topic: retryTopicOf(this.#group), brokerName: this.#deadLetters.brokerName, queueId: 0 },
      properties: encodeProperties({ [Property.ORIGIN_MESSAGE_ID]: letter.offsetMsgId, ...Object.fromEntries(kept) }),
      sysFlag: sysFlag & (MessageFlag.COMPRESSED | MessageFlag.CODEC),
      body,
      flag,
      bornTimestamp,
      maxReconsumeTimes: NO_LIMIT,
    });
    return reply.offsetMsgId;
  }

  async #sendBack(position: string): Promise<void> {
    const { brokerName, topic: originTopic } = this.#deadLetters;
    const fields = { offset: position, group: this.#group, delayLevel: 1, originTopic, maxReconsumeTimes: NO_LIMIT };
    await this.#context.instance.caller.call(brokerName, Requests.sendBack, fields);
  }
}
