import { isIP } from 'node:net';
import { BrokerError } from '../../client/errors';
import { AdminRequests } from '../../protocol/admin-requests';
import { ResponseCode } from '../../protocol/codes';
import { decodeHost } from '../../protocol/host';
import { MessageExt } from '../../protocol/message-ext';
import { RecordReader } from '../../protocol/record';
import { RecordSet } from '../../protocol/record-set';
import { splitAddress } from '../../remoting/address';
import type { Command } from '../../remoting/command';
import { ProtocolError } from '../../support/errors';
import { fanOut } from '../../support/fan-out';
import type { AdminContext } from '../admin-context';
import { configOf } from '../broker-tables';
import { inflated } from '../queue-scan';

/** The most records that a broker at default settings gives for one key. */
const DEFAULT_LIMIT = 64;
/** This many of the largest messages fit in one reply. */
const SAFE_LIMIT = 3;
/** The index keeps times in whole seconds, rounded down. */
const INDEX_SLACK_MS = 1000;
/** An IPv4 or IPv6 address, a port in four bytes, and a commit log offset. */
const OFFSET_ID = /^((?:[\dA-F]{8}|[\dA-F]{32})0000[\dA-F]{4})([0-7][\dA-F]{15})$/i;

/** Looks messages up in the brokers' indexes, and notes where the answer may be incomplete. */
export class IndexSearch {
  /** The brokers whose limit has cut a result. */
  readonly truncated = new Set<string>();
  /** The brokers that keep no index. */
  readonly unindexed: string[] = [];
  readonly #context: AdminContext;
  /** By broker name. */
  readonly #limits = new Map<string, number>();

  private constructor(context: AdminContext) {
    this.#context = context;
  }

  static async open(context: AdminContext, brokerNames: readonly string[]): Promise<IndexSearch> {
    const search = new IndexSearch(context);
    await fanOut(brokerNames, async (brokerName) => {
      // An account may be allowed to search, and not to read the broker's settings.
      const config = await configOf(context, brokerName).catch(() => undefined);
      if (config?.get('messageIndexEnable') === 'false') search.unindexed.push(brokerName);
      else search.#limits.set(brokerName, Number(config?.get('maxMsgsNumBatch')) || DEFAULT_LIMIT);
    });
    return search;
  }

  /** The messages of a topic that have `key` as a key or as their id, and were stored within the window. */
  async byKey(topic: string, key: string, { since = 0, until = Number.MAX_SAFE_INTEGER } = {}): Promise<MessageExt[]> {
    const window = { beginTimestamp: Math.max(0, since - INDEX_SLACK_MS), endTimestamp: until };
    const lists = await fanOut(this.#limits, async ([brokerName, limit]) => {
      const ask = (): Promise<Command> =>
        this.#context.instance.caller.call(
          brokerName,
          AdminRequests.queryMessages,
          { topic, key, maxNum: limit, ...window },
          { accept: [ResponseCode.QUERY_NOT_FOUND] },
        );
      const { body } = await ask().catch((error: unknown) => {
        if (error instanceof BrokerError) throw error;
        // A reply that is over the size limit of a frame closes the connection.
        limit = SAFE_LIMIT;
        return ask();
      });
      const records = splitRecords(body);
      if (records.length >= limit) this.truncated.add(brokerName);
      return this.#decode(brokerName, records);
    });
    // The index compares hashes only.
    const hasKey = (it: MessageExt): boolean =>
      it.messageQueue.topic === topic && (it.msgId === key || it.keys.includes(key));
    return lists.flat().filter((it) => hasKey(it) && it.storeTimestamp >= since && it.storeTimestamp < until);
  }

  /** The record that an `offsetMsgId` names. The address in the id is never dialled: it only selects a known broker. */
  async byOffsetId(id: string, brokerNames: readonly string[]): Promise<MessageExt[]> {
    const { routes, caller } = this.#context.instance;
    const [, host, position] = OFFSET_ID.exec(id) ?? [];
    if (host === undefined) return [];
    const address = decodeHost(Buffer.from(host, 'hex'));
    // A broker may be listed under a host name, and its ids still hold an IP address.
    const mayBe = (listed: string): boolean =>
      !isIP(splitAddress(listed).host) && splitAddress(listed).port === splitAddress(address).port;
    const exact = routes.brokersAt(address);
    const candidates = exact.length > 0 ? exact : brokerNames.filter((name) => routes.addressesOf(name).some(mayBe));
    const lists = await fanOut(candidates, async (brokerName) => {
      const fields = { offset: BigInt(`0x${position}`).toString() };
      const { body } = await caller.call(brokerName, AdminRequests.viewMessage, fields, {
        accept: [ResponseCode.SYSTEM_ERROR],
      });
      try {
        return await this.#decode(brokerName, splitRecords(body));
      } catch (error) {
        // A broker sends whatever bytes are at the offset, even if no record starts there.
        if (error instanceof ProtocolError) return [];
        throw error;
      }
    });
    return lists.flat().filter(({ offsetMsgId }) => offsetMsgId === id.toUpperCase());
  }

  async #decode(brokerName: string, records: readonly Buffer[]): Promise<MessageExt[]> {
    const { namespace } = this.#context.instance;
    const messages: MessageExt[] = [];
    for (const bytes of records) {
      const reader = new RecordReader(bytes);
      const queue = { topic: namespace.unwrap(reader.topic(0)), brokerName, queueId: reader.queueId(0) };
      const set = new RecordSet(bytes, { queue, namespace, tags: [] });
      for (const index of set.positions.keys())
        messages.push(await inflated(this.#context, new MessageExt(set, index)));
    }
    return messages;
  }
}

/** The records of one reply may be from different queues. */
function splitRecords(bytes: Buffer): Buffer[] {
  const [reader, records] = [new RecordReader(bytes), [] as Buffer[]];
  for (let at = 0, size; at < bytes.length; at += size)
    records.push(bytes.subarray(at, at + (size = reader.measure(at))));
  return records;
}
