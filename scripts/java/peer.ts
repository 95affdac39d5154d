import type { MessageQueue } from '../../packages/protocol/message-queue';
import type { LineProcess } from '../process/line-process';
import { until } from '../scenario/until';
import { type JavaOptions, spawnJava } from './index';

/** Where and as whom the official client connects. */
export interface PeerOptions extends JavaOptions {
  readonly namesrvAddr: string;
  readonly namespace?: string;
  /** The part of its client id after the `@`, which decides its place in a group. */
  readonly instanceName?: string;
  readonly credentials?: { readonly accessKey: string; readonly secretKey: string };
}

/** A message for the Java producer. */
export interface PeerOutgoing {
  readonly topic: string;
  readonly body: string | Uint8Array;
  readonly tags?: string;
  readonly keys?: readonly string[];
  readonly properties?: Readonly<Record<string, string>>;
  readonly flag?: number;
  /** Picks the queue through `SelectMessageQueueByHash`. */
  readonly shardingKey?: string;
  readonly delayLevel?: number;
}

/** Java's `SendResult`. For a batch the ids are joined by commas. */
export interface PeerSendResult {
  readonly sendStatus: string;
  readonly msgId: string;
  readonly offsetMsgId: string;
  readonly messageQueue: MessageQueue;
  readonly queueOffset: number;
}

/** Java's `MessageExt`. `properties` includes the system's own, and hosts are `ip:port`. */
export interface PeerMessage extends MessageQueue {
  readonly body: Buffer;
  readonly tags?: string;
  readonly keys: string[];
  readonly properties: Record<string, string>;
  readonly flag: number;
  readonly sysFlag: number;
  readonly msgId: string;
  readonly offsetMsgId: string;
  readonly queueOffset: number;
  /** In decimal. */
  readonly commitLogOffset: string;
  readonly reconsumeTimes: number;
  readonly storeSize: number;
  readonly bodyCRC: number;
  readonly bornTimestamp: number;
  readonly bornHost: string;
  readonly storeTimestamp: number;
  readonly storeHost: string;
}

/** What the Java consumer reads. */
export interface PeerSubscription {
  readonly group: string;
  readonly topic: string;
  /** Default 'push'. */
  readonly mode?: 'push' | 'orderly' | 'broadcast' | 'lite-pull';
  readonly tags?: string;
  readonly sql?: string;
  /** Default: the first offset. */
  readonly from?: 'CONSUME_FROM_FIRST_OFFSET' | 'CONSUME_FROM_LAST_OFFSET';
}

interface Line {
  message?: Omit<PeerMessage, 'body'> & { body: string };
  result?: unknown;
  error?: string;
}

/** The official Java client in a process of its own: any number of sends, and at most one consumer. */
export class JavaPeer implements AsyncDisposable {
  /** All that it has consumed, in the order its listener saw it. */
  readonly messages: PeerMessage[] = [];
  readonly #java: LineProcess;
  readonly #waiting: ((reply: Line) => void)[] = [];
  /** Resolves, once the process has ended, to the reply that every open command gets. */
  readonly #ended: Promise<Line>;

  private constructor(java: LineProcess) {
    this.#java = java;
    this.#ended = this.#read();
  }

  static async start(options: PeerOptions): Promise<JavaPeer> {
    const java = await spawnJava('Peer', [], options);
    java.child.stdin.write(`${JSON.stringify(options)}\n`);
    return new JavaPeer(java);
  }

  /** Sends one by one, or as one batch with one result. Java compresses single bodies from 4 KiB, with `codec`. */
  send(
    messages: readonly PeerOutgoing[],
    options: { batch?: boolean; codec?: 'ZLIB' | 'LZ4' | 'ZSTD' } = {},
  ): Promise<PeerSendResult[]> {
    const encoded = messages.map((message) => ({ ...message, body: Buffer.from(message.body).toString('base64') }));
    return this.#ask({ op: 'send', messages: encoded, batch: options.batch, codec: options.codec ?? 'ZLIB' });
  }

  /** Starts the consumer, which fills {@link messages}. */
  async consume(subscription: PeerSubscription): Promise<void> {
    await this.#ask({ op: 'consume', mode: 'push', from: 'CONSUME_FROM_FIRST_OFFSET', ...subscription });
  }

  /** The queues that its consumer owns now, those of the retry topic included. */
  assigned(): Promise<MessageQueue[]> {
    return this.#ask({ op: 'assigned' });
  }

  /** Waits until it has consumed at least `count` messages, and gives them all. */
  async waitForMessages(count: number, timeoutMs = 60_000): Promise<PeerMessage[]> {
    const progress = (): string => `the Java peer to get ${count} messages, of which it has ${this.messages.length}`;
    await until(() => this.messages.length >= count, progress, timeoutMs);
    return this.messages;
  }

  /** Shuts the consumer down as an application would, committing its offsets. */
  async stop(): Promise<void> {
    this.#java.child.stdin.end();
    await this.#ended;
  }

  /** Ends it at once, as a crash would. */
  async kill(): Promise<void> {
    await this.#java.stop();
    await this.#ended;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.kill();
  }

  async #ask<T>(command: object): Promise<T> {
    this.#java.child.stdin.write(`${JSON.stringify(command)}\n`);
    const reply = await Promise.race([new Promise<Line>((resolve) => this.#waiting.push(resolve)), this.#ended]);
    if (reply.error !== undefined) throw new Error(`Java peer: ${reply.error}`);
    return reply.result as T;
  }

  async #read(): Promise<Line> {
    for await (const text of this.#java.lines) {
      // Libraries print notices of their own, and a kill can cut the last line short.
      if (!text.startsWith('{') || !text.endsWith('}')) continue;
      const line = JSON.parse(text) as Line;
      if (line.message) this.messages.push({ ...line.message, body: Buffer.from(line.message.body, 'base64') });
      else this.#waiting.shift()?.(line);
    }
    return { error: `the process has ended.\n${(await this.#java.exited).stderr}` };
  }
}
