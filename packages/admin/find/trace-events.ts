import type { MessageExt } from '../../protocol/message-ext';

const OUTCOMES = ['success', 'timeout', 'exception', 'no result', 'failed'];

/** One step in a message's trace. */
export interface TraceEvent {
  /** A producer sent it or ended its transaction, or a listener call started or ended. */
  readonly kind: 'sent' | 'transactionEnded' | 'consumeStarted' | 'consumeEnded';
  /** In epoch milliseconds, by the client's clock. */
  readonly time: number;
  /** The producer's or consumer's group. */
  readonly group: string;
  /** The client's `host:port`. */
  readonly host: string;
  /** How the step ended, such as `success` or `exception`. Undefined for the start of a call. */
  readonly outcome: string | undefined;
}

/** The events of one message, in order of time. A trace message also holds the records of other messages. */
export function readTraceEvents(traces: readonly MessageExt[], msgId: string): TraceEvent[] {
  const records = traces.flatMap(({ body, bornHost: host }) =>
    body
      .toString()
      .split('\u0002')
      .map((record) => ({ host, fields: record.split('\u0001') })),
  );
  const events = records.flatMap(({ host, fields }): TraceEvent | [] => {
    const [type, time, , group = ''] = fields;
    if (type === 'SubAfter' && fields[2] === msgId) {
      // Older clients give the time and the group only in the record of the call's start.
      const start = records.find((it) => it.fields[0] === 'SubBefore' && it.fields[4] === fields[1])?.fields;
      const endedAt = Number(fields[7]) || Number(start?.[1]) + Number(fields[3]) || 0;
      const outcome = OUTCOMES[Number(fields[6])] ?? (fields[4] === 'true' ? 'success' : 'failed');
      return { kind: 'consumeEnded', time: endedAt, group: fields[8] ?? start?.[3] ?? '', host, outcome };
    }
    if (fields[5] !== msgId) return [];
    const common = { time: Number(time) || 0, group, host };
    if (type === 'Pub') return { kind: 'sent', ...common, outcome: fields[13] === 'false' ? 'failed' : 'success' };
    if (type === 'EndTransaction') return { kind: 'transactionEnded', ...common, outcome: fields[11] };
    return type === 'SubBefore' ? { kind: 'consumeStarted', ...common, outcome: undefined } : [];
  });
  return events.sort((a, b) => a.time - b.time);
}
