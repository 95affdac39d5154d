import type { SendCounters } from '../sending/publisher-context';
import type { Problem } from '../support/problem';
import type { ServiceState } from '../support/service-state';

/** Totals of transactions since the start. */
export interface TransactionCounters {
  /** Transactions whose work committed. */
  committed: number;
  /** Transactions whose work rolled back. */
  rolledBack: number;
  /** Transactions whose work threw or returned `UNKNOWN`, and that are left to a check. */
  undecided: number;
  /** Calls of `checkTransaction`. */
  checked: number;
}

/** Totals of requests since the start. */
export interface RequestCounters {
  /** Requests that got their reply. */
  answered: number;
  /** Requests that got none in time. */
  timedOut: number;
}

/** A producer's totals since the start. */
export type ProducerCounters = SendCounters & TransactionCounters & RequestCounters;

/** A producer at one moment. It survives `JSON.stringify`, and holds no secret and no body. */
export interface ProducerStatus {
  /** Whether it is new, running or shut down. */
  readonly state: ServiceState;
  /** The group it sends as. */
  readonly producerGroup: string;
  /** Its id on the brokers, once it has started. */
  readonly clientId: string | null;
  /** Totals since the start. */
  readonly counters: Readonly<ProducerCounters>;
  /** What it holds of `maxPendingMessages`. */
  readonly pendingMessages: number;
  /** What it holds of `maxPendingBytes`. */
  readonly pendingBytes: number;
  /** Requests that wait for their reply. */
  readonly pendingRequests: number;
  /** What is wrong now. */
  readonly problems: readonly Problem[];
}

export const NO_COUNTS: ProducerCounters = {
  ...{ sent: 0, failed: 0, retried: 0 },
  ...{ committed: 0, rolledBack: 0, undecided: 0, checked: 0 },
  ...{ answered: 0, timedOut: 0 },
};
