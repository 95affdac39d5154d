import type { Outbox, Outgoing } from './outbox';

/** Silence for less than this says nothing about a connection. */
export const MIN_SILENCE_MS = 2500;
/** 512 kbit/s. Network buffers hide the progress of an upload, so it is given the time that this rate needs. */
const SLOWEST_UPLOAD_BYTES_PER_MS = 64;
/** How often an overdue request is looked at again while other replies are coming in. */
const RECHECK_MS = 100;

/** A request that waits for its reply. Its timeout is the server's time to answer, without the time on a slow link. */
export interface TimedRequest extends Outgoing {
  readonly timeoutMs: number;
  /** Once it is overdue and known to have reached the server: how many bytes had been written by then. */
  writtenWhenOverdue: number | undefined;
}

/** What is known of the bytes that come in. */
export interface Download {
  /** By `now()`: when a read last ended in the middle of a frame. */
  readonly busyAt: number;
  /** Whether the last read did. */
  readonly midFrame: boolean;
}

/**
 * Until when to wait for a request whose timeout is over, because it may have been on its way up for that time.
 * The caller asks again then. A time that is not after `at` means that the upload is no reason to wait.
 */
export function uploadDeadline(request: TimedRequest, outbox: Outbox, at: number): number {
  const { sentAt, timeoutMs, bytesAhead, end } = request;
  if (request.writtenWhenOverdue !== undefined) return 0;
  const allUpAt = sentAt + bytesAhead / SLOWEST_UPLOAD_BYTES_PER_MS;
  const nextUpAt = Math.max(sentAt, outbox.progressAt) + outbox.largestUnconfirmed / SLOWEST_UPLOAD_BYTES_PER_MS;
  // It may have arrived only just now, so it gets one more timeout.
  if (end <= outbox.confirmed) request.writtenWhenOverdue = outbox.written;
  return Math.min(allUpAt, nextUpAt, at) + timeoutMs;
}

/**
 * As `uploadDeadline`, because the reply may be coming down, or be waiting behind one that is.
 *
 * Replies arrive in the order in which the server wrote them. So once a request that was written after this one became
 * overdue has its reply, the server did not answer this one in time, however busy the connection is.
 */
export function downloadDeadline(request: TimedRequest, outbox: Outbox, download: Download, at: number): number {
  if (outbox.confirmed > (request.writtenWhenOverdue ?? Infinity)) return 0;
  if (download.busyAt < request.sentAt && !download.midFrame) return 0;
  // A 5.x broker reads no requests while its replies are backed up, so its time begins when they have left.
  const quietMs = download.midFrame ? Math.max(request.timeoutMs, MIN_SILENCE_MS) : request.timeoutMs;
  return Math.min(download.busyAt + quietMs, at + RECHECK_MS);
}
