import { type Channel, type ChannelModel, connect } from 'amqplib';
import type { SocketOptions } from './socket-options';
import type { AmqpNode } from './url';

/** Reply codes of AMQP 0-9-1. */
export const ReplyCode = { ACCESS_REFUSED: 403, NOT_FOUND: 404, PRECONDITION_FAILED: 406 } as const;

const CONNECT_TIMEOUT_MS = 10_000;

/** The reply code of an error from amqplib. */
export function replyCodeOf(thrown: unknown): unknown {
  return (thrown as { code?: unknown } | undefined)?.code;
}

/** Opens a connection. `signal` destroys its socket: amqplib only half-closes it, and a silent peer keeps that open. */
export async function dial(node: AmqpNode, socketOptions: SocketOptions, signal: AbortSignal): Promise<ChannelModel> {
  const options = { noDelay: true, timeout: CONNECT_TIMEOUT_MS, ...socketOptions };
  const model = await connect(node.target, { ...options, signal } as typeof options);
  // Every error is followed by `close`, which carries it too.
  model.on('error', () => undefined);
  return model;
}

/** Uses a channel and closes it. A refused request closes its channel, so it must not share one with other work. */
export async function onSpareChannel(channel: Channel, use: (channel: Channel) => unknown): Promise<void> {
  channel.on('error', () => undefined);
  try {
    await use(channel);
  } finally {
    await channel.close().catch(() => undefined);
  }
}

/** Asks on a spare channel whether a queue exists. */
export async function queueExists(spare: Channel, queue: string): Promise<boolean> {
  try {
    await onSpareChannel(spare, (channel) => channel.checkQueue(queue));
    return true;
  } catch (error) {
    if (replyCodeOf(error) === ReplyCode.NOT_FOUND) return false;
    throw error;
  }
}
