import { fanOut } from '../support/fan-out';
import { VERSION_5 } from '../protocol/codes';
import type { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import { retryTopicOf } from '../protocol/names';
import { Requests } from '../protocol/requests';
import { redriveCopyOf } from '../protocol/retry-copy';
import { quote, TimeoutError } from '../support/errors';
import { Backoff, now } from '../support/time';
import type { AdminContext } from './admin-context';
import type { LetterSink } from './dead-letter-batch';
import { identityOf, retryQueues } from './dead-letters';
import type { GroupView } from './group-view';
import { scanRange } from './queue-scan';

const NO_LIMIT = 2 ** 31 - 1;
const CONFIRM_EVERY = 1000;
const CONFIRM_TIMEOUT_MS = 30_000;

/** Sends one broker's dead letters to the retry topic on that broker, and checks that they arrive. */
export class RedriveSender implements LetterSink {
  readonly #context: AdminContext;
  readonly #group: string;
  readonly #deadLetters: MessageQueue;
  /** How far the retry queues and the dead-letter queue have been read. */
  readonly #cursors: Map<MessageQueue, number>;
  /** By identity. `copyId` is where the broker put the copy, if it said. */
  readonly #unconfirmed = new Map<string, { position: string; copyId: string | undefined }>();
  /**
   * A new send starts the count of failures from 0. But while the group holds a lock, as orderly groups do, a 5.x broker
   * stores such a send as a dead letter again. A send-back is not affected by locks, but it keeps the count.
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

  static async open(
    context: AdminContext,
    { group, members }: GroupView,
    deadLetters: MessageQueue,
  ): Promise<RedriveSender> {
    const { queues, sender } = context.instance;
    const known = await retryQueues(context, group, deadLetters.brokerName);
    const retries = known.length > 0 ? known : [{ ...deadLetters, topic: retryTopicOf(group), queueId: 0 }];
    const cursors = await fanOut(
      [...retries, deadLetters],
      async (queue) => [queue, await queues.maxOffset(queue)] as const,
    );
    const sendsBack = members.some((member) => member.orderly) && (await sender.version(deadLetters)) >= VERSION_5;
    return new RedriveSender(context, group, deadLetters, new Map(cursors), sendsBack);
  }

  async send(letter: MessageExt): Promise<void> {
    const position = letter.commitLogOffset.toString();
    const copyId = this.#sendsBack ? undefined : await this.#sendAsNew(letter);
    if (copyId === undefined) await this.#sendBack(position);
    this.#unconfirmed.set(identityOf(letter), { position, copyId });
    // The first copy is confirmed alone, to learn which kind of send works before more are sent.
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
      for (const [queue, from] of this.#cursors) await this.#readCopies(queue, from);
    }
    this.#confirmed = true;
  }

  async #readCopies(queue: MessageQueue, from: number): Promise<void> {
    const to = await this.#context.instance.queues.maxOffset(queue);
    for await (const copy of scanRange(this.#context, queue, { from, to })) {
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

  async #sendAsNew(letter: MessageExt): Promise<string> {
    const reply = await this.#context.instance.sender.send({
      ...redriveCopyOf(letter),
      producerGroup: this.#group,
      queue: { topic: retryTopicOf(this.#group), brokerName: this.#deadLetters.brokerName, queueId: 0 },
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
