import type { History, Violation } from '../history';
import { PRODUCER } from '../producer-process';
import { touches } from './facts';

/** One call of `sendInTransaction`. */
export interface Transaction {
  readonly key: string;
  readonly from: number;
  /** Infinity if its process was killed first. */
  to: number;
  /** Whether the database committed its work. */
  committed: boolean;
  /** Whether it resolved before a broker had reason to check it. A clock that is off makes that reason come early. */
  wasSimple: boolean;
}

/** A message is delivered if and only if its work committed, and twice only for a cause that docs/transactions.md lists. */
export function* checkTransactions(
  { troubles, closedAt }: History,
  transactions: readonly Transaction[],
  { delivered, open }: { delivered: readonly string[]; open: readonly string[] },
): Generator<Violation> {
  for (const key of open) yield { check: 'pause', at: closedAt, text: `The transaction ${key} was never settled.` };
  for (const { key, from, to, committed, wasSimple } of transactions) {
    const count = delivered.filter((other) => other === key).length;
    const isTroubled = troubles.some(
      (it) => (it.address ?? PRODUCER.address) === PRODUCER.address && touches(it, from, to),
    );
    if (committed && count === 0) {
      yield { check: 'lost', at: from, text: `The work of ${key} committed, but its message was not delivered.` };
    } else if (!committed && count > 0) {
      yield { check: 'error', at: from, text: `${key} was delivered, although its work did not commit.` };
    } else if (count > 1 && wasSimple && !isTroubled) {
      yield { check: 'repeat', at: from, text: `${key} was delivered ${count} times, though no request failed.` };
    }
  }
}
