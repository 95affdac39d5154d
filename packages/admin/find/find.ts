import { createHash } from 'node:crypto';
import { AccessDeniedError } from '../../client/errors';
import type { MessageExt } from '../../protocol/message-ext';
import { topicRule, TRACE_TOPIC } from '../../protocol/names';
import { Property } from '../../protocol/properties';
import { InvalidArgumentError, quote } from '../../support/errors';
import { fanOut } from '../../support/fan-out';
import { optional, readOptions, type Rules, withDefault } from '../../support/options';
import { type AdminContext, masterNames, requireRoute } from '../admin-context';
import { groupsOfTopic } from '../broker-tables';
import { addTo, viewGroup } from '../group-view';
import { checkWindow, idRule, keyRule, timeWindowRules } from '../search-rules';
import { CopyPlaces, type MessageCopy } from './copies';
import { type GroupDelivery, GroupDeliveries } from './deliveries';
import { IndexSearch } from './search';
import { readTraceEvents, type TraceEvent } from './trace-events';

/** Each search asks every broker, and a broker answers them on few threads. */
const SEARCHES_AT_ONCE = 8;
/** The copy that says most about where a message is now comes first. */
const STATES = ['stored', 'recalled', 'delayed', 'abandoned', 'half'] as const;

/** The options of `MQAdmin.find`. Give `key` or `id`. */
export interface FindOptions {
  /** One of the message's keys. */
  readonly key?: string | undefined;
  /** Its `msgId`, or the `offsetMsgId` of any copy of it. */
  readonly id?: string | undefined;
  /** Only messages with a copy that was stored at or after this time. */
  readonly since?: Date | undefined;
  /** Only messages with a copy that was stored before this time. */
  readonly until?: Date | undefined;
  /** Where clients send their traces. Default `RMQ_SYS_TRACE_TOPIC`. */
  readonly traceTopic?: string | undefined;
}

/** A message, and what has become of it. */
export interface FoundMessage {
  /** The record in the topic, or else the copy that `state` describes. */
  readonly message: MessageExt;
  /** The kind of copy that it has reached, or `expired` if only retries and dead letters of it are left. */
  readonly state: (typeof STATES)[number] | 'expired';
  /** Every record of it, oldest first. */
  readonly copies: readonly MessageCopy[];
  /** How far each of the topic's groups has got with it. */
  readonly groups: readonly GroupDelivery[];
  /** Empty unless its clients send traces. */
  readonly trace: readonly TraceEvent[];
}

/** The result of `MQAdmin.find`. */
export interface FindResult {
  /** Oldest first. */
  readonly messages: readonly FoundMessage[];
  /** The brokers that had more records than they give for one key. The older ones are missing. */
  readonly truncated: readonly string[];
  /** The brokers that were not searched, because they have `messageIndexEnable=false`. */
  readonly unindexed: readonly string[];
}

const findRules = {
  key: optional(keyRule),
  id: optional(idRule),
  ...timeWindowRules,
  traceTopic: withDefault(topicRule, TRACE_TOPIC),
} satisfies Rules<FindOptions>;

export async function find(context: AdminContext, topic: string, options: FindOptions): Promise<FindResult> {
  const { key, id, traceTopic, ...times } = readOptions('find', options, findRules);
  const window = checkWindow(times);
  const wanted = key ?? id;
  if (wanted === undefined || (key && id)) throw new InvalidArgumentError('Give either a key or an id to find.');
  const [, brokerNames] = await Promise.all([requireRoute(context, topic), masterNames(context)]);
  const [groups, search] = await Promise.all([
    groupsOfTopic(context, topic, brokerNames),
    IndexSearch.open(context, brokerNames),
  ]);
  const places = new CopyPlaces(topic, groups);
  const denied = new Set<string>();
  const searchIn = (place: string, word: string, within?: typeof window): Promise<MessageExt[]> =>
    search.byKey(place, word, within).catch((error: unknown) => {
      if (place === topic || !(error instanceof AccessDeniedError)) throw error;
      denied.add(place);
      return [];
    });
  const lookUp = async (words: readonly string[], within?: typeof window): Promise<MessageExt[]> => {
    const searches = [...new Set(words)].flatMap((word) => places.topics.map((place) => [place, word] as const));
    return (await fanOut(searches, ([place, word]) => searchIn(place, word, within), SEARCHES_AT_ONCE)).flat();
  };

  const hits = await lookUp(id ? [id, id.toUpperCase()] : [wanted], window);
  const matches = id
    ? hits.filter((it) => it.msgId.toUpperCase() === id.toUpperCase())
    : hits.filter((it) => it.keys.includes(wanted));
  if (id) matches.push(...(await search.byOffsetId(id, brokerNames)));
  const own = matches.filter((message) => places.classify(message));
  // Copies outside the window or beyond the limit decide what has become of a message too.
  const isPartial = times.since !== undefined || times.until !== undefined || search.truncated.size > 0;
  const more = id || isPartial ? await lookUp(own.map(({ msgId }) => msgId)) : [];
  // A message that was sent without an id is in the index under its keys only. Its msgId is the offsetMsgId of its first copy.
  const withoutId = new Set(
    own.filter((it) => it.properties[Property.ORIGIN_MESSAGE_ID] === it.msgId).map((it) => it.msgId),
  );
  for (const msgId of withoutId) more.push(...(await search.byOffsetId(msgId, brokerNames)));

  const views =
    own.length > 0 ? await fanOut(groups, (group) => viewGroup(context, group, brokerNames), SEARCHES_AT_ONCE) : [];
  const deliveries = new GroupDeliveries(context, views);
  const describe = async (copies: MessageCopy[]): Promise<FoundMessage> => {
    const [best] = STATES.flatMap((kind) =>
      copies.filter((copy) => copy.kind === kind && !copy.group).map((copy) => ({ kind, copy })),
    );
    const { message } = best && best.kind !== 'recalled' ? best.copy : (copies[0] as MessageCopy);
    const trace = readTraceEvents(await searchIn(traceTopic, message.msgId), message.msgId);
    return { message, state: best?.kind ?? 'expired', copies, groups: await deliveries.of(copies), trace };
  };
  const messages = await fanOut(groupByMessage(places, own, more), describe, SEARCHES_AT_ONCE);
  if (denied.size > 0) {
    const topics = [...denied].sort();
    context.logger.warn(
      { topics },
      `This account may not search ${quote(topics.join(', '), 400)}, so copies there are left out.`,
    );
  }
  return { messages, truncated: [...search.truncated].sort(), unindexed: search.unindexed.sort() };
}

/** The copies of each of `matches`. Different messages can share a `msgId`, so their bodies are compared too. */
function groupByMessage(
  places: CopyPlaces,
  matches: readonly MessageExt[],
  others: readonly MessageExt[],
): MessageCopy[][] {
  const keyOf = ({ msgId, body }: MessageExt): string =>
    createHash('sha256').update(msgId).update(body).digest('base64');
  const records = new Map([...matches, ...others].map((it) => [`${it.offsetMsgId} ${it.queueOffset}`, it]));
  const copies = [...records.values()]
    .sort((a, b) => a.storeTimestamp - b.storeTimestamp || a.commitLogOffset.compare(b.commitLogOffset))
    .flatMap((message) => places.classify(message) ?? []);
  const byMessage = new Map<string, MessageCopy[]>();
  const wanted = new Set(matches.map(keyOf));
  for (const copy of copies) {
    // The record of a recall has the message's id, and a body of its own.
    const recalled =
      copy.kind === 'recalled' && copies.find((it) => it.kind === 'delayed' && it.message.msgId === copy.message.msgId);
    const key = keyOf(recalled ? recalled.message : copy.message);
    if (wanted.has(key)) addTo(byMessage, key, copy);
  }
  return [...byMessage.values()];
}
