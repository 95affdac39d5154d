import type { DefaultMQProducer, MessageExt, TransactionOutcome } from '../../packages';
import { messageOf } from '../../packages/support/errors';
import type { MockClusterOptions } from '../../test-broker';
import { checkTransactions, type Transaction } from './checks/transactions';
import type { Dice } from './dice';
import { Host } from './machine/host';
import { PRODUCER } from './producer-process';
import type { Stage } from './stage';

/** Checks come often, and go on for longer than any fault. */
export const TRANSACTION_SETTINGS: MockClusterOptions = {
  transactionTimeOutMs: 1000,
  transactionCheckIntervalMs: 2000,
  transactionCheckMax: 1000,
};

const TOPIC = 'ledger';
const SHARE_OF_RUNS = 0.3;
/** The checker gives up on work after this long. Some work is slower, and must then fail to commit. */
const MAX_WORK_MS = 8000;
/** A broker asks a connection whose end it has missed for up to two minutes. */
const SETTLE_MS = 180_000;

/** One or two places in which the manual's order service runs, and is killed and deployed between any two steps. */
class OrderService {
  readonly transactions: Transaction[] = [];
  /** The database's table of outcomes, by msgId. The first row for an id wins. */
  readonly #outcomes = new Map<string, TransactionOutcome>();
  readonly #stage: Stage;
  #isOver = false;

  constructor(stage: Stage) {
    this.#stage = stage;
  }

  /** Runs one process after another. Faults on the producer's links hit them too. */
  async runPlace(place: string): Promise<void> {
    const { scheduler, history, trace } = this.#stage;
    const dice = this.#stage.dice.fork(place);
    for (let number = 1; !this.#isOver; number++) {
      const skewMs = dice.pick([0, 0, -2000, 2000]);
      const host = new Host(this.#stage, { ...PRODUCER, name: `${place}.${number}`, skewMs });
      const producer = new (this.#stage.programs.client(host.platform).DefaultMQProducer)({
        ...this.#stage.clientOptions(host),
        producerGroup: 'order-service',
        checkTransaction: (message) => this.#check(host, message),
      });
      await producer.start();
      const endsAt = scheduler.now + dice.scale(3000, 60_000);
      while (!this.#isOver && !host.ended && (scheduler.now < endsAt || history.calmAt < Infinity)) {
        if (history.calmAt === Infinity) void this.#transact(host, producer, dice, skewMs);
        await scheduler.sleep(dice.between(200, 2000));
      }
      if (!host.ended && (this.#isOver || dice.chance(0.5))) {
        await producer.shutdown();
        if (!host.ended) await this.#stage.checkLeftovers(host);
      }
      trace.detail(host.name, 'ends');
      host.end();
    }
  }

  /** Ends the places once the run has closed and no transaction is open. */
  async settle(): Promise<void> {
    const { scheduler, history, cluster } = this.#stage;
    const isDone = (): boolean =>
      cluster.halfMessages(TOPIC).length === 0 || scheduler.now > history.closedAt + SETTLE_MS;
    while (history.closedAt === Infinity || !isDone()) await scheduler.sleep(1000);
    this.#isOver = true;
  }

  async #transact(host: Host, producer: DefaultMQProducer, dice: Dice, skewMs: number): Promise<void> {
    const { scheduler, trace } = this.#stage;
    const key = `tx${this.transactions.length}`;
    const workMs = dice.chance(0.8) ? dice.between(1, 50) : dice.scale(500, 12_000);
    const ending = dice.pick(['commits', 'commits', 'commits', 'rolls back', 'throws', 'commits and throws']);
    const killedAt = dice.chance(0.04) ? dice.pick(['half', 'work', 'commit', 'end']) : undefined;
    const transaction: Transaction = { key, from: scheduler.now, to: Infinity, committed: false, wasSimple: false };
    this.transactions.push(transaction);
    const step = async (name: string, ms: number): Promise<void> => {
      if (killedAt === name) void scheduler.sleep(dice.between(0, ms)).then(() => host.end());
      await host.sleep(ms);
    };
    void step('half', 3);
    try {
      await producer.sendInTransaction({ topic: TOPIC, body: `${key} ` }, async ({ msgId }) => {
        await step('work', workMs);
        if (ending === 'rolls back') return 'ROLLBACK';
        if (ending === 'throws' || this.#outcomes.has(msgId)) throw new Error('The database refused.');
        this.#outcomes.set(msgId, 'COMMIT');
        transaction.committed = true;
        await step('commit', 2);
        if (ending === 'commits and throws') throw new Error('The database did not answer.');
        void step('end', 3);
        return 'COMMIT';
      });
      transaction.wasSimple = !host.ended && workMs <= 50 && skewMs === 0;
    } catch (error) {
      trace.detail(host.name, `${key} ended with: ${messageOf(error)}`);
    }
    transaction.to = scheduler.now;
  }

  async #check(host: Host, { msgId, bornTimestamp }: MessageExt): Promise<TransactionOutcome> {
    await host.sleep(host.dice.pick([1, 1, 1, 3000]));
    const isOld = host.platform.wallClock() - bornTimestamp > MAX_WORK_MS;
    if (isOld && !this.#outcomes.has(msgId)) this.#outcomes.set(msgId, 'ROLLBACK');
    return this.#outcomes.get(msgId) ?? 'UNKNOWN';
  }
}

/** In some runs, plays transactions beside everything else. Resolves once they have been judged, after the close. */
export async function transact(stage: Stage): Promise<void> {
  const { cluster, history, trace } = stage;
  const dice = stage.dice.fork('transactions');
  if (!dice.chance(SHARE_OF_RUNS)) return;
  const places = ['tx1', 'tx2'].slice(0, dice.between(1, 2));
  trace.tell('transactions', `run in ${places.join(' and ')}`);
  cluster.createTopic(TOPIC, { queues: 1 });
  const service = new OrderService(stage);
  await Promise.all([service.settle(), ...places.map((place) => service.runPlace(place))]);
  const keysOf = (messages: MessageExt[]): string[] => messages.map(({ body }) => body.toString().trim());
  const [delivered, open] = [keysOf(cluster.messages(TOPIC)), keysOf(cluster.halfMessages(TOPIC))];
  history.violations.push(...checkTransactions(history, service.transactions, { delivered, open }));
}
