import { setMaxListeners } from 'node:events';
import pLimit from 'p-limit';
import type { MQClientInstance } from '../client/mq-client-instance';
import { ResponseCode } from '../protocol/codes';
import { readFields } from '../protocol/fields';
import { ProducerRequests } from '../protocol/producer-requests';
import { Property, propertyReader } from '../protocol/properties';
import { RecordReader } from '../protocol/record';
import type { Command, Payload } from '../remoting/command';
import type { CheckedMessage, SendResult } from '../sending/pending-send';
import { describeThrown, messageOf, RocketMQError } from '../support/errors';
import { now, within } from '../support/time';
import { endHalf, type Half, halfOf, isCurrent, toHalfMessage } from './half-messages';
import type { Message } from './message';
import type { ProducerCore } from './producer-core';
import { decodePushed } from './pushed-message';
import type { SendOptions } from './queue-choice';
import { RecentCommits } from './recent-commits';
import { Registration } from './registration';
import type { TransactionCounters } from './status';
import {
  type CheckTransaction,
  readOutcome,
  type TransactionOutcome,
  type TransactionResult,
  type TransactionWork,
} from './transaction-outcome';

/** After an outage a broker checks all its open transactions at once, and each check is a query to the user's database. */
const CHECKS_AT_ONCE = 16;
const CHECK_TIMEOUT_MS = 30_000;
/** A broker may have begun to check a transaction that took this long. */
const SLOW_MS = 1000;

const readGroup = propertyReader(Property.PRODUCER_GROUP);
const readMsgId = propertyReader(Property.UNIQ_KEY);

/** The newest copy of a transaction's half message, by the address of each broker that has one. */
type Halves = Map<string, Half>;

/** The producers that share an instance's connections, and so get each other's checks. */
const peersByInstance = new WeakMap<MQClientInstance, Set<Transactions>>();

/** Runs a producer's transactions, and answers the brokers' checks for its group. */
export class Transactions {
  readonly counters: TransactionCounters = { committed: 0, rolledBack: 0, undecided: 0, checked: 0 };
  readonly #core: ProducerCore;
  readonly #checker: CheckTransaction;
  readonly #registration: Registration;
  readonly #peers: Set<Transactions>;
  readonly #unregister: () => void;
  readonly #limitChecks = pLimit(CHECKS_AT_ONCE);
  /** By msgId: the transactions whose work or check is running here. A check for one only updates its offsets. */
  readonly #open = new Map<string, Halves>();
  /** A 5.x broker records outcomes up to seconds late, and so may check a transaction that has ended. */
  readonly #commits = new RecentCommits();
  /** Those that are likely to have another half, which a busy producer would forget before its check. */
  readonly #commitsWithCopies = new RecentCommits();
  readonly #closing = new AbortController();

  constructor(core: ProducerCore, checker: CheckTransaction) {
    const { instance, config } = core;
    setMaxListeners(CHECKS_AT_ONCE, this.#closing.signal);
    this.#core = core;
    this.#checker = checker;
    this.#registration = new Registration(core, config.producerGroup);
    this.#peers = (peersByInstance.get(instance) ?? new Set()).add(this);
    peersByInstance.set(instance, this.#peers);
    const { code } = ProducerRequests.checkTransaction;
    this.#unregister = instance.brokerRequests.register(code, (request, address) => this.#serve(request, address));
  }

  async run(given: Message, work: TransactionWork, options: SendOptions): Promise<TransactionResult> {
    const core = this.#core;
    const halves: Halves = new Map();
    const startedAt = now();
    let sent: { message: Message; checked: CheckedMessage } | undefined;
    try {
      const result = await core.wrap('sendInTransaction', [given], async ([message = given]) => {
        sent = { message, checked: toHalfMessage(core, core.check(message)) };
        this.#open.set(sent.checked.msgId, halves);
        const stored = await core.store(message, sent.checked, options);
        this.#note(halves, halfOf(core, sent.checked, stored));
        return stored;
      });
      if (result.sendStatus !== 'SEND_OK') {
        await this.#rollBack([...halves.values()]);
        throw notStarted(result);
      }
      const outcome = await this.#doWork(work, result);
      const { message, checked } = sent as NonNullable<typeof sent>;
      if (outcome === 'ROLLBACK') await this.#rollBack([...halves.values()]);
      if (outcome === 'COMMIT') {
        const storeAgain = async (): Promise<Half> =>
          halfOf(core, checked, await core.store(message, checked, { ...options, ...NO_DEADLINE }));
        await this.#commit(halves, storeAgain, checked.unansweredAttempts !== undefined || now() - startedAt > SLOW_MS);
      }
      return { ...result, outcome };
    } finally {
      if (sent) this.#open.delete(sent.checked.msgId);
    }
  }

  /** Checks that are still running are left to the group's other producers. */
  async close(): Promise<void> {
    this.#closing.abort();
    this.#unregister();
    this.#peers.delete(this);
    await this.#registration.close(this.#groupPeers().length > 0);
  }

  #groupPeers(): Transactions[] {
    return [...this.#peers].filter((peer) => peer.#core.config.producerGroup === this.#core.config.producerGroup);
  }

  #note(halves: Halves, half: Half): void {
    halves.set(half.address, half);
    this.#registration.use(half.brokerName);
  }

  async #doWork(work: TransactionWork, result: SendResult): Promise<TransactionOutcome> {
    let outcome: TransactionOutcome | undefined = 'UNKNOWN';
    try {
      const returned = await work(result);
      outcome = returned === undefined ? 'COMMIT' : readOutcome(returned);
      if (outcome) return outcome;
      const advice = `Return nothing, 'COMMIT', 'ROLLBACK' or 'UNKNOWN'.`;
      const message = `A transaction's work returned a ${typeof returned} that is no outcome, so its check decides. ${advice}`;
      this.#core.warn('work', { msgId: result.msgId }, message);
      return 'UNKNOWN';
    } finally {
      this.counters[outcome === 'COMMIT' ? 'committed' : outcome === 'ROLLBACK' ? 'rolledBack' : 'undecided']++;
    }
  }

  /**
   * Commits one copy of the half. It never rejects, since the broker's check makes up for a failure.
   * @param storeAgain stores a new half if the offsets of all the others are in doubt
   * @param mayHaveCopies whether a broker may check the transaction even so
   */
  async #commit(halves: Halves, storeAgain: (() => Promise<Half>) | undefined, mayHaveCopies: boolean): Promise<void> {
    const core = this.#core;
    let half = [...halves.values()].find((it) => isCurrent(core, it));
    mayHaveCopies ||= !half || half.fromCheck;
    try {
      half ??= await storeAgain?.();
      if (!half || !(await endHalf(core, half, 'COMMIT'))) return;
    } catch (error) {
      this.#warnOfEnd('commit', error);
      return;
    }
    (mayHaveCopies || halves.get(half.address) !== half ? this.#commitsWithCopies : this.#commits).add(half);
    const spares = [...halves.values()].filter((other) => other !== half && this.#isSpare(other));
    if (spares.length > 0) await this.#rollBack(spares);
  }

  async #rollBack(halves: readonly Half[]): Promise<void> {
    for (const half of halves) {
      if (!isCurrent(this.#core, half)) continue;
      await endHalf(this.#core, half, 'ROLLBACK').catch((error: unknown) => this.#warnOfEnd('rollback', error));
    }
  }

  #warnOfEnd(what: 'commit' | 'rollback', error: unknown): void {
    if (this.#closing.signal.aborted) return;
    const message = `The ${what} of a transaction was not confirmed, so the broker's check decides. ${messageOf(error)}`;
    this.#core.warn(what, { code: (error as Partial<RocketMQError> | undefined)?.code }, message);
  }

  #isSpare(half: Half): boolean {
    return this.#commits.covers(half) || this.#commitsWithCopies.covers(half);
  }

  /** Takes a check for this group, and gives it to the producer that knows the transaction. */
  #serve(request: Command, address: string): Payload | undefined {
    const { instance, config } = this.#core;
    const reader = new RecordReader(request.body);
    reader.measure(0);
    const properties = reader.properties(0);
    if (readGroup(properties) !== instance.namespace.wrap(config.producerGroup)) return undefined;
    const fields = readFields(ProducerRequests.checkTransaction.fields, request.ext);
    const msgId = readMsgId(properties) ?? fields.msgId ?? reader.offsetMsgId(0);
    const half: Half = {
      topic: instance.namespace.unwrap(reader.topic(0)),
      msgId,
      transactionId: fields.transactionId ?? msgId,
      brokerName: fields.bname ?? instance.routes.brokersAt(address)[0] ?? '',
      address,
      connection: instance.transport.remoting.current(address),
      queueOffset: fields.tranStateTableOffset,
      commitLogOffset: fields.commitLogOffset,
      fromCheck: true,
    };
    const owner = this.#groupPeers().find((peer) => peer.#open.has(msgId) || peer.#isSpare(half)) ?? this;
    void owner.#answer(half, request.body);
    return { code: ResponseCode.SUCCESS };
  }

  /** It never rejects. */
  async #answer(half: Half, record: Buffer): Promise<void> {
    const { msgId, address } = half;
    const running = this.#open.get(msgId);
    if (running) return void running.set(address, half);
    if (this.#isSpare(half)) return this.#rollBack([half]);
    const halves: Halves = new Map([[address, half]]);
    this.#open.set(msgId, halves);
    const outcome = await this.#limitChecks(() => this.#check(half, record));
    if (outcome === 'COMMIT') await this.#commit(halves, undefined, true);
    if (outcome === 'ROLLBACK') await this.#rollBack([...halves.values()]);
    this.#open.delete(msgId);
  }

  /** Asks the user's checker. A throw, a timeout and any other answer are UNKNOWN. */
  async #check({ brokerName, msgId }: Half, record: Buffer): Promise<TransactionOutcome> {
    const { instance, publisher, warn } = this.#core;
    const { signal } = this.#closing;
    if (signal.aborted) return 'UNKNOWN';
    const fail = (what: string, fields: object = {}): TransactionOutcome => {
      const message = `checkTransaction ${what}. The broker checks again, up to transactionCheckMax times.`;
      publisher.problems.raise('checker', new RocketMQError('TRANSACTION_UNDECIDED', message));
      warn('checker', { code: 'TRANSACTION_UNDECIDED', msgId, ...fields }, message);
      return 'UNKNOWN';
    };
    this.counters.checked++;
    const answer = decodePushed(record, brokerName, instance.namespace).then(this.#checker);
    try {
      if (!(await within(CHECK_TIMEOUT_MS, answer, signal))) {
        return signal.aborted ? 'UNKNOWN' : fail(`did not answer within ${CHECK_TIMEOUT_MS} ms`);
      }
      const outcome = readOutcome(await answer);
      if (outcome) publisher.problems.clear('checker');
      return outcome ?? fail(`did not return 'COMMIT', 'ROLLBACK' or 'UNKNOWN'`);
    } catch (error) {
      return fail('threw', describeThrown(error));
    }
  }
}

const NO_DEADLINE = { timeoutMs: undefined, signal: undefined };

function notStarted({ sendStatus }: SendResult): RocketMQError {
  const message = `The broker could not make a transaction's half message durable (${sendStatus}), so its work was not run.`;
  return new RocketMQError('TRANSACTION_NOT_STARTED', message, { retriable: true });
}
