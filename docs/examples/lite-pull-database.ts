import assert from 'node:assert';
import { DefaultLitePullConsumer, type MessageExt, type MessageQueue, type OffsetStore } from 'rocketmq-remoting';
import initSqlJs, { type Database } from 'sql.js';
import { openShop, type Shop } from './support/shop';

const keyOf = ({ topic, brokerName, queueId }: MessageQueue): string => `${topic}/${brokerName}/${queueId}`;

function readOffset(db: Database, queue: MessageQueue): number | undefined {
  return db.exec('SELECT next FROM offsets WHERE queue = ?', [keyOf(queue)])[0]?.values[0]?.[0] as number | undefined;
}

function advanceOffset(db: Database, queue: MessageQueue, next: number): void {
  const sql = 'INSERT INTO offsets VALUES (?, ?) ON CONFLICT (queue) DO UPDATE SET next = max(next, excluded.next)';
  db.run(sql, [keyOf(queue), next]);
}

function book(db: Database, messages: MessageExt[]): void {
  db.run('BEGIN');
  try {
    for (const { messageQueue, queueOffset, body } of messages) {
      if (queueOffset < (readOffset(db, messageQueue) ?? 0)) continue; // The queue's last owner has booked it.
      db.run('INSERT INTO ledger VALUES (?)', [Number(body.toString())]);
      advanceOffset(db, messageQueue, queueOffset + 1);
    }
    db.run('COMMIT');
  } catch (error) {
    db.run('ROLLBACK');
    throw error;
  }
}

async function run(db: Database, { consumerGroup, namesrvAddr, topic }: Shop, done: () => boolean): Promise<void> {
  const offsetStore: OffsetStore = {
    read: (queue) => readOffset(db, queue),
    // The consumer's own commits trail the transactions, so they must not move an offset back.
    write: (offsets) => offsets.forEach(({ queue, offset }) => advanceOffset(db, queue, offset)),
  };
  await using consumer = new DefaultLitePullConsumer({ consumerGroup, namesrvAddr, offsetStore });
  consumer.subscribe(topic);
  await consumer.start();
  while (!done()) book(db, await consumer.poll());
  await consumer.commit();
}

async function main(): Promise<void> {
  await using shop = await openShop(100);
  const db = new (await initSqlJs()).Database();
  db.run('CREATE TABLE ledger (amount INTEGER); CREATE TABLE offsets (queue TEXT PRIMARY KEY, next INTEGER)');
  const totals = (): unknown[] => db.exec('SELECT count(*), sum(amount) FROM ledger')[0]?.values[0] ?? [];
  const booked = (count: number) => () => Number(totals()[0]) >= count;

  // One run stops early, the next fails inside a transaction, and the third finishes.
  await run(db, shop, booked(20));
  db.run(`CREATE TRIGGER full BEFORE INSERT ON ledger WHEN (SELECT count(*) FROM ledger) = 55
          BEGIN SELECT RAISE(ABORT, 'disk full'); END`);
  await assert.rejects(run(db, shop, booked(100)), /disk full/);
  db.run('DROP TRIGGER full');
  await run(db, shop, booked(100));
  assert.deepStrictEqual(totals(), [100, 5050]);
}

void main();
