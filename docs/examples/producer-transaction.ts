import assert from 'node:assert/strict';
import { DefaultMQProducer, type MessageExt, type TransactionOutcome } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';
import initSqlJs, { type Database } from 'sql.js';
import { until } from './support/shop';

/** Longer than any healthy database transaction, and well within the broker's 15 checks. */
const MAX_WORK_MS = 2 * 60_000;

function saveOrder(db: Database, id: number, msgId: string): void {
  db.run('BEGIN');
  try {
    db.run("INSERT INTO outcomes VALUES (?, 'COMMIT')", [msgId]); // Fails if a check has rolled it back.
    db.run('INSERT INTO orders VALUES (?)', [id]);
    db.run('COMMIT');
  } catch (error) {
    db.run('ROLLBACK');
    throw error;
  }
}

function outcomeOf(
  db: Database,
  { msgId, bornTimestamp }: Pick<MessageExt, 'msgId' | 'bornTimestamp'>,
): TransactionOutcome {
  // A missing row may belong to work that is still running, perhaps in another process. Once it is old, take its place.
  if (Date.now() - bornTimestamp > MAX_WORK_MS)
    db.run("INSERT OR IGNORE INTO outcomes VALUES (?, 'ROLLBACK')", [msgId]);
  const outcome = db.exec('SELECT outcome FROM outcomes WHERE msg_id = ?', [msgId])[0]?.values[0]?.[0];
  return (outcome ?? 'UNKNOWN') as TransactionOutcome;
}

async function main(): Promise<void> {
  await using cluster = await MockCluster.start({ transactionCheckIntervalMs: 200 });
  const { namesrvAddr } = cluster;
  const db = new (await initSqlJs()).Database();
  db.run('CREATE TABLE orders (id INTEGER PRIMARY KEY)');
  db.run('CREATE TABLE outcomes (msg_id TEXT PRIMARY KEY, outcome TEXT NOT NULL)');

  await using producer = new DefaultMQProducer({
    producerGroup: 'order-service',
    namesrvAddr,
    checkTransaction: (message) => outcomeOf(db, message),
  });
  await producer.start();
  await producer.sendInTransaction({ topic: 'orders', body: 'order 1' }, ({ msgId }) => saveOrder(db, 1, msgId));
  assert.equal(cluster.messages('orders').length, 1);

  // The database commits, but its answer is lost.
  const sending = producer.sendInTransaction({ topic: 'orders', body: 'order 2' }, ({ msgId }) => {
    saveOrder(db, 2, msgId);
    throw new Error('The connection to the database was reset.');
  });
  await assert.rejects(sending);
  assert.equal(cluster.halfMessages('orders').length, 1);
  cluster.advanceTime(30_000);
  await until(() => cluster.messages('orders').length === 2);

  // A young missing row is left open. An old one is rolled back, and its work can then no longer commit.
  assert.equal(outcomeOf(db, { msgId: 'slow', bornTimestamp: Date.now() }), 'UNKNOWN');
  assert.equal(outcomeOf(db, { msgId: 'slow', bornTimestamp: Date.now() - 2 * MAX_WORK_MS }), 'ROLLBACK');
  assert.throws(() => saveOrder(db, 3, 'slow'));
}

void main();
