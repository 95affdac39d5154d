import type { PullResult } from '../client/queue-api';
import { Budget } from '../consumer/pull/budget';
import { ProcessQueue, type ProcessQueueHost } from '../consumer/pull/process-queue';
import { PullLoop, type PullOrder } from '../consumer/pull/pull-loop';
import { PullWindow } from '../consumer/pull/pull-window';
import { Stride } from '../consumer/pull/stride';
import { Gate } from '../dispatch/gate';
import { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import { RecordSet } from '../protocol/record-set';
import { MessageSelector } from '../protocol/selector';
import { isRetriable } from '../support/errors';
import { now } from '../support/time';
import { TimeSlice } from '../support/time-slice';
import { type AdminContext, readerOf } from './admin-context';

const PULL_SIZE = 32;
/** How many messages of one queue may have been asked for and not yet taken. */
const MAX_AHEAD = 14 * PULL_SIZE;
/** No pull is sent while this many queues have messages that the caller has not taken. */
const MAX_READY_QUEUES = 4;
const MAX_BUFFERED_BYTES = 16 * 1024 * 1024;
const MAX_BATCH_BYTES = 512 * 1024;
const EVERYTHING = MessageSelector.byTag('*');
const NOT_INFLATED = 'A body cannot be inflated, and is given as it is stored.';
const ignore = (): void => undefined;

/** A range of offsets in one queue. */
export interface OffsetRange {
  readonly from: number;
  /** The offset to stop before. With Infinity the scan waits for new messages, and continues after outages. */
  readonly to: number;
  readonly selector?: MessageSelector | undefined;
}

/** Reads queues with the consumer's pull loop, without joining a group. */
export class QueueScan {
  readonly #context: AdminContext;
  /** Each broker has its own limits, so that one that does not answer cannot hold up the others. */
  readonly #brokers = new Map<string, { budget: Budget; window: PullWindow }>();
  readonly #brokerCount: number;
  /** The unfinished queues, each with the offset at which it ends. */
  readonly #ends = new Map<ProcessQueue, number>();
  readonly #ready = new Set<ProcessQueue>();
  /** Loops that wait for the caller to catch up. */
  readonly #postponed = new Set<PullLoop>();
  #batch: MessageExt[] = [];
  #failure: { error: unknown } | undefined;
  #wake = ignore;

  constructor(context: AdminContext, brokerCount = 1) {
    this.#context = context;
    this.#brokerCount = brokerCount;
  }

  add(source: MessageQueue, range: OffsetRange): void {
    const { from, to, selector = EVERYTHING } = range;
    if (from >= to) return;
    const { instance, logger, maxMessageBytes } = this.#context;
    const { namespace, routes } = instance;
    const { budget, window } = this.#limitsOf(source.brokerName);
    const fail = (error: unknown): void => {
      this.#failure ??= { error };
      this.#wake();
    };
    const host: ProcessQueueHost = {
      ...{ budget, maxMessageBytes, maxSpan: Infinity, wants: () => true, onCodecFailure: fail },
      onReady: () => {
        this.#ready.add(queue);
        this.#wake();
      },
      onUndecodable: (_, message, err, onSafe) => {
        logger.warn({ err, msgId: message.msgId }, NOT_INFLATED);
        if (message.queueOffset < to) this.#batch.push(message);
        onSafe();
      },
    };
    const records = { queue: source, namespace, tags: selector.tags };
    const queue = new ProcessQueue(host, records, new Gate(ignore), from);
    const request = { consumerGroup: readerOf(this.#context, source.topic), queue: source, selector };
    let [inFlight, lastOffset, failing] = [0, from, false];
    const pull = async (order: PullOrder): Promise<PullResult> => {
      const { offset, holdMs } = order;
      const maxMessages = Math.max(1, Math.min(order.maxMessages, to - offset));
      inFlight++;
      lastOffset = Math.max(lastOffset, offset);
      const reply = await instance.queues
        .pull({ ...request, offset, maxMessages, holdMs: to === Infinity ? holdMs : 0 })
        .finally(() => {
          // The loop ignores the reply to a pull that it has given up, and so may not look at the threshold again.
          if (--inFlight === 0) this.#postpone(loop);
        });
      // An operator's reset of the group whose name we read under does not apply to this scan.
      if (reply.status === 'RESET') return pull(order);
      const end = this.#ends.get(queue) ?? -1;
      if (to !== Infinity && reply.nextOffset <= offset && offset < end) this.#ends.set(queue, offset);
      return reply;
    };
    const threshold = (): number => {
      const end = this.#ends.get(queue) ?? 0;
      if (queue.cursor >= end) host.onReady(queue);
      else if (this.#ready.size >= MAX_READY_QUEUES) this.#postponed.add(loop);
      else if (inFlight === 0) return Math.max(1, MAX_AHEAD - (lastOffset - queue.cursor));
      else if (lastOffset + PULL_SIZE < end) return MAX_AHEAD - (lastOffset - queue.cursor);
      return 0;
    };
    const loop: PullLoop = new PullLoop({
      ...{ queue, budget, window, pull, threshold, stride: new Stride(PULL_SIZE, selector.expression !== '*') },
      ...{ onJump: ignore, onExpired: ignore, onUnanswered: ignore, onRecovery: () => (failing = false) },
      onPastEnd: () => {
        if (to !== Infinity || queue.waiting > 0) return;
        this.#remove(queue);
        this.add(source, { ...range, from: loop.maxOffset ?? 0 });
      },
      onFailure: (err) => {
        if (to !== Infinity || !isRetriable(err) || this.#context.signal.aborted) fail(err);
        else if (!failing) logger.warn({ err, queue: queue.key }, 'A queue cannot be read at present. Trying again.');
        failing = true;
        routes.refresh(source.topic).catch(ignore);
      },
    });
    this.#ends.set(queue, to);
    this.#postpone(loop);
  }

  /** Gives batches, each from one queue, until every range has been read or the context's signal aborts. */
  async *batches(): AsyncGenerator<MessageExt[], void> {
    const { signal } = this.#context;
    const slice = new TimeSlice();
    const stop = (): void => {
      for (const queue of this.#ends.keys()) this.#remove(queue);
      this.#wake();
    };
    signal.addEventListener('abort', stop);
    try {
      while (this.#ends.size > 0 && !signal.aborted) {
        const [queue] = this.#ready;
        const messages = queue ? this.#take(queue) : [];
        for (const loop of this.#postponed) {
          if (this.#ready.size >= MAX_READY_QUEUES) break;
          this.#postponed.delete(loop);
          loop.pump();
        }
        if (messages.length > 0) yield messages;
        // Node reads a busy socket up to 32 times in one turn, and each reply taken here asks the broker for another.
        if (slice.isOver(now())) await slice.next();
        if (this.#ready.size > 0 || this.#postponed.size > 0 || this.#ends.size === 0) continue;
        if (this.#failure) throw this.#failure.error;
        await new Promise<void>((resolve) => (this.#wake = resolve));
      }
    } finally {
      signal.removeEventListener('abort', stop);
      stop();
    }
  }

  #postpone(loop: PullLoop): void {
    this.#postponed.add(loop);
    this.#wake();
  }

  #take(queue: ProcessQueue): MessageExt[] {
    const [end = 0, batch] = [this.#ends.get(queue), (this.#batch = [] as MessageExt[])];
    let bytes = 0;
    this.#ready.delete(queue);
    for (let message; bytes < MAX_BATCH_BYTES && (message = queue.take()); bytes += message.body.length) {
      if (message.queueOffset < end) batch.push(message);
      queue.complete(message);
    }
    if (queue.waiting === 0 && queue.cursor >= end) this.#remove(queue);
    else if (bytes >= MAX_BATCH_BYTES) this.#ready.add(queue);
    return batch;
  }

  #remove(queue: ProcessQueue): void {
    queue.abort();
    this.#ends.delete(queue);
    this.#ready.delete(queue);
  }

  #limitsOf(brokerName: string): { budget: Budget; window: PullWindow } {
    const bytes = MAX_BUFFERED_BYTES / this.#brokerCount;
    const limits = this.#brokers.get(brokerName) ?? { budget: new Budget(bytes), window: new PullWindow() };
    this.#brokers.set(brokerName, limits);
    return limits;
  }
}

/** The messages of one range. It rejects when it is aborted, so that a part is never mistaken for the whole. */
export async function* scanRange(
  context: AdminContext,
  queue: MessageQueue,
  range: OffsetRange,
): AsyncGenerator<MessageExt, void> {
  const scan = new QueueScan(context);
  scan.add(queue, range);
  for await (const messages of scan.batches()) yield* messages;
  context.signal.throwIfAborted();
}

/** Inflates a message that was read as stored. If that fails, it logs why and gives the message as it is. */
export function inflated({ logger, maxMessageBytes }: AdminContext, stored: MessageExt): Promise<MessageExt> {
  return MessageExt.inflated(stored, maxMessageBytes, (err) => logger.warn({ err, msgId: stored.msgId }, NOT_INFLATED));
}

/** The first message of a range, with its body as stored. */
export async function firstStored(
  context: AdminContext,
  queue: MessageQueue,
  { from, to, selector = EVERYTHING }: OffsetRange,
): Promise<MessageExt | undefined> {
  const { queues, namespace } = context.instance;
  const consumerGroup = readerOf(context, queue.topic);
  for (let offset = from; offset < to;) {
    const reply = await queues.pull({ consumerGroup, queue, offset, selector, maxMessages: 1 });
    const records = new RecordSet(reply.records, { queue, namespace, tags: selector.tags });
    records.dropBefore(offset);
    if (records.positions.length > 0) return records.offsetAt(0) < to ? new MessageExt(records, 0) : undefined;
    if (reply.status !== 'RESET') offset = reply.nextOffset > offset ? reply.nextOffset : to;
  }
  return undefined;
}
