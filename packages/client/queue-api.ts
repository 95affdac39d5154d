import { PullFlag, ResponseCode, VERSION_5, VERSION_5_1_1 } from '../protocol/codes';
import { readFields } from '../protocol/fields';
import type { MessageQueue } from '../protocol/message-queue';
import { decodeRecords } from '../protocol/record';
import { Requests } from '../protocol/requests';
import type { MessageSelector } from '../protocol/selector';
import type { Command } from '../remoting/command';
import type { BrokerCaller } from './broker-caller';
import { isRefusal } from './errors';
import { fanOut } from '../support/fan-out';
import type { Routes } from './routes';

/** A broker sweeps held pulls every 5 s, so a hold can last that much longer than was asked. */
const HOLD_SLACK_MS = 10_000;
const PULL_ANSWERS = [ResponseCode.PULL_NOT_FOUND, ResponseCode.PULL_RETRY_IMMEDIATELY, ResponseCode.PULL_OFFSET_MOVED];

export interface PullRequest {
  readonly consumerGroup: string;
  readonly queue: MessageQueue;
  readonly offset: number;
  readonly maxMessages: number;
  /** How long the broker may hold the pull at the end of the queue. Default: not at all. */
  readonly holdMs?: number;
  /** Default: every message. */
  readonly selector?: MessageSelector;
  /** Use the subscription of this version that a heartbeat registered, instead of sending the selector. */
  readonly subVersion?: number | undefined;
  /** The replica that the last reply suggested. */
  readonly brokerId?: number;
  readonly timeoutMs?: number;
}

export interface PullResult {
  /** MOVED: the offset is outside the queue. RESET: an operator has moved the group. Otherwise it was READ. */
  readonly status: 'READ' | 'MOVED' | 'RESET';
  /** Where to go on. A READ covers everything from the requested offset up to here. */
  readonly nextOffset: number;
  readonly minOffset: number;
  readonly maxOffset: number;
  readonly suggestedBrokerId: number;
  readonly fromMaster: boolean;
  /** Stored records, perhaps none. */
  readonly records: Buffer;
}

export interface StoredOffset {
  readonly offset: number | undefined;
  /** False on 4.x, where 0 may also mean that nothing is stored. */
  readonly exact: boolean;
}

/** Typed requests about one queue: its messages and offsets. Reads go to a slave while the master is down. */
export class QueueApi {
  readonly #caller: BrokerCaller;
  readonly #routes: Routes;

  constructor(caller: BrokerCaller, routes: Routes) {
    this.#caller = caller;
    this.#routes = routes;
  }

  /** Never carries a commit: pulls run on a thread pool, where an older one could overwrite a newer. */
  async pull(request: PullRequest): Promise<PullResult> {
    const { queue, holdMs = 0, selector, subVersion } = request;
    const inline = subVersion === undefined;
    const address = this.#routes.reader(queue.brokerName, request.brokerId);
    const reply = await this.#caller.call(
      queue.brokerName,
      Requests.pull,
      {
        consumerGroup: request.consumerGroup,
        topic: queue.topic,
        queueId: queue.queueId,
        queueOffset: request.offset,
        maxMsgNums: request.maxMessages,
        sysFlag: (holdMs > 0 ? PullFlag.SUSPEND : 0) | (inline ? PullFlag.SUBSCRIPTION : 0),
        commitOffset: 0,
        suspendTimeoutMillis: holdMs,
        subVersion: subVersion ?? 0,
        subscription: inline ? (selector?.expression ?? '*') : undefined,
        expressionType: selector?.type ?? 'TAG',
      },
      { address, accept: PULL_ANSWERS, timeoutMs: holdMs > 0 ? holdMs + HOLD_SLACK_MS : request.timeoutMs },
    );
    const fields = readFields(Requests.pull.reply, reply.ext);
    const moved = reply.code === ResponseCode.PULL_OFFSET_MOVED;
    return {
      status: moved ? (reply.remark === 'OFFSET_RESET' ? 'RESET' : 'MOVED') : 'READ',
      nextOffset: fields.nextBeginOffset,
      minOffset: fields.minOffset,
      maxOffset: fields.maxOffset,
      suggestedBrokerId: fields.suggestWhichBrokerId,
      fromMaster: address === this.#routes.knownMaster(queue.brokerName),
      records: reply.body,
    };
  }

  /**
   * The group's committed offset. It rejects when the broker cannot say: a failure never means "none".
   * @param zeroIfYoung answer 0 for a queue with nothing stored whose first message is recent, as Java clients are told
   */
  async committed(consumerGroup: string, queue: MessageQueue, zeroIfYoung = false): Promise<StoredOffset> {
    const { topic, brokerName, queueId } = queue;
    const fields = { consumerGroup, topic, queueId, setZeroIfNotFound: zeroIfYoung ? undefined : false };
    const options = { address: this.#routes.reader(brokerName), accept: [ResponseCode.QUERY_NOT_FOUND] };
    const reply = await this.#caller.call(brokerName, Requests.queryOffset, fields, options);
    const found = reply.code === ResponseCode.SUCCESS;
    const offset = found ? readFields(Requests.queryOffset.reply, reply.ext).offset : undefined;
    return { offset: offset !== undefined && offset >= 0 ? offset : undefined, exact: reply.version >= VERSION_5 };
  }

  /**
   * Resolves once the masters have the offsets.
   *
   * A broker makes a group's table for a topic at the first write, without a lock. Of two that arrive together it
   * acknowledges both and may keep only one, so each table gets one write ahead of the others.
   */
  async commit(consumerGroup: string, offsets: readonly { queue: MessageQueue; offset: number }[]): Promise<void> {
    const byTable = new Map(offsets.map((entry) => [`${entry.queue.topic}@${entry.queue.brokerName}`, entry]));
    for (const round of byTable.size < offsets.length ? [byTable.values(), offsets] : [offsets]) {
      await fanOut(round, ({ queue, offset }) => this.#commitOne(consumerGroup, queue, offset));
    }
  }

  /** Has the broker create a group by a pull. It pulls at the queue's end, as a message may be megabytes long. */
  async createGroup(consumerGroup: string, queue: MessageQueue): Promise<void> {
    await this.pull({ consumerGroup, queue, offset: await this.maxOffset(queue), maxMessages: 1 });
  }

  /** The offset that the next message will get. */
  async maxOffset({ topic, brokerName, queueId }: MessageQueue): Promise<number> {
    const address = this.#routes.reader(brokerName);
    const reply = await this.#caller.call(brokerName, Requests.maxOffset, { topic, queueId }, { address });
    return readFields(Requests.maxOffset.reply, reply.ext).offset;
  }

  /** The oldest offset still stored. It is read from a search, since ACL 2.0 denies GET_MIN_OFFSET to subscribers. */
  async minOffset(queue: MessageQueue): Promise<number> {
    return (await this.search(queue, 0)).offset;
  }

  /**
   * The offset of the first message stored at or after `timestamp`, or the end of the queue.
   * @param consumerGroup who reads, as a broker before 5.1.1 needs a look at the messages themselves
   * @param orEarlier if the messages may not be read, give a slightly earlier offset instead of rejecting
   */
  async offsetAt(consumerGroup: string, queue: MessageQueue, timestamp: number, orEarlier = false): Promise<number> {
    const found = await this.search(queue, timestamp);
    if (found.exact) return found.offset;
    const { offset } = await this.search(queue, Math.max(0, timestamp - 1));
    return this.#walkTo(timestamp, consumerGroup, queue, offset).catch((error: unknown) => {
      if (orEarlier && isRefusal(error, ResponseCode.NO_PERMISSION)) return offset;
      throw error;
    });
  }

  /** The broker's own search by time. One that is not `exact` gives the nearest message on either side, and any one among equals. */
  async search(queue: MessageQueue, timestamp: number): Promise<{ offset: number; exact: boolean }> {
    const { topic, brokerName, queueId } = queue;
    const options = { address: this.#routes.reader(brokerName) };
    const reply = await this.#caller.call(brokerName, Requests.searchOffset, { topic, queueId, timestamp }, options);
    const { offset } = readFields(Requests.searchOffset.reply, reply.ext);
    return { offset: Math.max(0, offset), exact: reply.version >= VERSION_5_1_1 };
  }

  async #walkTo(timestamp: number, consumerGroup: string, queue: MessageQueue, offset: number): Promise<number> {
    for (;;) {
      const { records, nextOffset } = await this.pull({ consumerGroup, queue, offset, maxMessages: 32 });
      const first = decodeRecords(records).find((record) => record.storeTimestamp >= timestamp);
      if (first || nextOffset <= offset) return first?.queueOffset ?? nextOffset;
      offset = nextOffset;
    }
  }

  async #commitOne(consumerGroup: string, queue: MessageQueue, offset: number): Promise<void> {
    const { topic, brokerName, queueId } = queue;
    const fields = { consumerGroup, topic, queueId, commitOffset: offset };
    const store = (accept?: number[]): Promise<Command> =>
      this.#caller.call(brokerName, Requests.commitOffset, { ...fields }, { accept });
    if ((await store([ResponseCode.SUBSCRIPTION_GROUP_NOT_EXIST])).code === ResponseCode.SUCCESS) return;
    // A heartbeat creates a group, but a proxy keeps heartbeats to itself. A pull creates it too.
    await this.createGroup(consumerGroup, queue);
    await store();
  }
}
