/** Properties that RocketMQ itself gives meaning to. */
export const Property = {
  TAGS: 'TAGS',
  KEYS: 'KEYS',
  UNIQ_KEY: 'UNIQ_KEY',
  DELAY: 'DELAY',
  WAIT: 'WAIT',
  RETRY_TOPIC: 'RETRY_TOPIC',
  ORIGIN_MESSAGE_ID: 'ORIGIN_MESSAGE_ID',
  REAL_TOPIC: 'REAL_TOPIC',
  /** On a copy of another group's dead letter: the topic that the message was first sent to. */
  DLQ_ORIGIN_TOPIC: 'DLQ_ORIGIN_TOPIC',
  /** This library's own, on the copies that it sends. */
  DEAD_LETTER_REASON: 'DEAD_LETTER_REASON',
  ORIGIN_BORN_HOST: 'ORIGIN_BORN_HOST',
  PROPERTIES_IN_BODY: 'PROPERTIES_IN_BODY',
  TRANSACTION_PREPARED: 'TRAN_MSG',
  TIMER_DELAY_SEC: 'TIMER_DELAY_SEC',
  TIMER_DELAY_MS: 'TIMER_DELAY_MS',
  TIMER_DELIVER_MS: 'TIMER_DELIVER_MS',
  SHARDING_KEY: '__SHARDINGKEY',
  /** The Go client's name for the sharding key. The proxy does not act on it. */
  PLAIN_SHARDING_KEY: 'SHARDING_KEY',
  PRODUCER_GROUP: 'PGROUP',
  CORRELATION_ID: 'CORRELATION_ID',
  REPLY_TO_CLIENT: 'REPLY_TO_CLIENT',
  REQUEST_TTL: 'TTL',
  MESSAGE_TYPE: 'MSG_TYPE',
  CLUSTER: 'CLUSTER',
  /** On a POP retry: the group that did not acknowledge it. */
  ORIGIN_GROUP: 'ORIGIN_GROUP',
  /** On a POP retry: the `popTime` of the first checkpoint that ran out. */
  FIRST_POP_TIME: '1ST_POP_TIME',
  REGION: 'MSG_REGION',
  TRACE_ON: 'TRACE_ON',
} as const;

export type Properties = Record<string, string>;

/** The most that a record's 16-bit length can hold. */
export const MAX_PROPERTIES_BYTES = 32_767;

const NAME_END = '\u0001';
const VALUE_END = '\u0002';

/** Joins properties for the wire, leaving out empty ones. The caller has made sure that none holds a separator. */
export function encodeProperties(properties: Readonly<Record<string, string | undefined>>): string {
  let text = '';
  for (const [name, value] of Object.entries(properties)) if (value) text += name + NAME_END + value + VALUE_END;
  return text;
}

/** Splits properties as Java does: entries with no name or no value are dropped, and the last of a name wins. */
export function decodeProperties(text: string): Properties {
  const entries: [string, string][] = [];
  for (const entry of text.split(VALUE_END)) {
    const at = entry.indexOf(NAME_END);
    if (at > 0 && at < entry.length - 1) entries.push([entry.slice(0, at), entry.slice(at + 1)]);
  }
  return Object.fromEntries(entries);
}

/** Makes a function that reads one property out of the joined text, without splitting the rest. */
export function propertyReader(name: string): (text: string) => string | undefined {
  const marker = name + NAME_END;
  return (text) => {
    let at = text.indexOf(marker);
    while (at > 0 && text.charCodeAt(at - 1) !== 2) at = text.indexOf(marker, at + 1);
    if (at < 0) return undefined;
    const end = text.indexOf(VALUE_END, at);
    return text.slice(at + marker.length, end < 0 ? text.length : end) || undefined;
  };
}
