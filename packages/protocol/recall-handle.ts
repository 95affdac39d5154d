/** What a recall handle says about a timed message. */
export interface RecallTarget {
  /** With its namespace. */
  readonly topic: string;
  readonly brokerName: string;
  /** In epoch milliseconds by the broker's clock. */
  readonly dueAt: number;
  readonly msgId: string;
  /** Attempts that got no answer, and so may have stored a copy. Brokers ignore this part of a handle. */
  readonly possibleCopies: readonly PossibleCopy[];
}

/** A copy that may be due up to `spreadSeconds` before or after the message itself. */
export interface PossibleCopy {
  readonly brokerName: string;
  readonly spreadSeconds: number;
}

const HANDLE = /^v1 (\S+) (\S+) (\d{1,15}) (\S+)((?: \d{1,3}:\S+)*)$/;

export function encodeRecallHandle({ topic, brokerName, dueAt, msgId, possibleCopies }: RecallTarget): string {
  const copies = possibleCopies.map((copy) => `${copy.spreadSeconds}:${copy.brokerName}`);
  const base64 = Buffer.from(['v1', topic, brokerName, dueAt, msgId, ...copies].join(' ')).toString('base64');
  // Java's URL-safe form keeps the padding, which Node's `base64url` drops.
  return base64.replaceAll('+', '-').replaceAll('/', '_');
}

/** Undefined if the text is not a recall handle. */
export function decodeRecallHandle(handle: string): RecallTarget | undefined {
  const match = HANDLE.exec(Buffer.from(handle, 'base64url').toString());
  if (!match) return undefined;
  const [, topic = '', brokerName = '', dueAt, msgId = '', copies = ''] = match;
  const possibleCopies = [...copies.matchAll(/ (\d+):(\S+)/g)].map(([, seconds, name = '']) => ({
    brokerName: name,
    spreadSeconds: Number(seconds),
  }));
  return { topic, brokerName, dueAt: Number(dueAt), msgId, possibleCopies };
}
