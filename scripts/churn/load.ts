import { pino } from 'pino';
import { DefaultMQProducer, type MessageQueue } from '../../packages';
import { sleep } from '../../packages/support/time';
import type { Sent } from './ledger';

const BATCH = 3;
const INTERVAL_MS = 100;

/** A steady stream into each queue of a topic. No key is sent twice, so every repeat is a consumer's. */
export class Load implements AsyncDisposable {
  readonly #topic: string;
  readonly #producer: DefaultMQProducer;
  readonly #stopping = new AbortController();
  readonly #feeds = new Map<string, Promise<void>>();
  #sent: Sent[] = [];
  #nextKey = 0;

  constructor(namesrvAddr: string, topic: string) {
    const logger = pino({ level: 'silent' });
    this.#topic = topic;
    this.#producer = new DefaultMQProducer({
      producerGroup: 'churn',
      namesrvAddr,
      retryTimesWhenSendFailed: 0,
      logger,
    });
  }

  /** Starts on each queue that the topic has now and that gets nothing yet. */
  async coverQueues(): Promise<void> {
    if (this.#producer.state === 'CREATE_JUST') await this.#producer.start();
    for (const queue of await this.#producer.fetchPublishMessageQueues(this.#topic)) {
      const name = `${queue.brokerName}/${queue.queueId}`;
      if (!this.#feeds.has(name)) this.#feeds.set(name, this.#feed(queue, name));
    }
  }

  /** Whether every queue has acknowledged a message since that time. */
  reachesAllSince(at: number): boolean {
    return new Set(this.#sent.filter((sent) => sent.at > at).map(({ queue }) => queue)).size === this.#feeds.size;
  }

  /** What was acknowledged since the last call. */
  take(): Sent[] {
    return this.#sent.splice(0);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stopping.abort();
    await Promise.all(this.#feeds.values());
    await this.#producer.shutdown();
  }

  async #feed(queue: MessageQueue, name: string): Promise<void> {
    while (!this.#stopping.signal.aborted) {
      const pace = sleep(INTERVAL_MS);
      const keys = Array.from({ length: BATCH }, () => this.#nextKey++);
      const messages = keys.map((key) => ({ topic: this.#topic, keys: [String(key)], body: `message ${key}` }));
      try {
        const results = await this.#producer.send(messages, { queue });
        const at = Date.now();
        for (const [index, { queueOffset: offset }] of results.entries())
          this.#sent.push({ key: keys[index] as number, queue: name, offset, at });
      } catch {
        // Its broker is down. A fresh route shows when it is back.
        await this.#producer.fetchPublishMessageQueues(this.#topic).catch(() => undefined);
      }
      await pace;
    }
  }
}
