import { isUtf8 } from 'node:buffer';
import type { MessageExt } from '../protocol/message-ext';
import { printable } from './output';
import { formatTime } from './times';

let [lastTime, lastTimeText] = [NaN, ''];

/** Neighbouring messages mostly share their millisecond, and formatting a date costs more than the rest of a line. */
function timeText(time: number): string {
  if (time !== lastTime) [lastTime, lastTimeText] = [time, formatTime(time)];
  return lastTimeText;
}

/** A body as text, or in base64 when it is not UTF-8. It still has to be made printable. */
export function bodyText(body: Buffer): string {
  const text = body.toString();
  return text.includes('\ufffd') && !isUtf8(body) ? `base64:${body.toString('base64')}` : text;
}

/** A message's place, as `BROKER:QUEUE@OFFSET`. */
export function placeOf({ messageQueue, queueOffset }: MessageExt): string {
  return `${messageQueue.brokerName}:${messageQueue.queueId}@${queueOffset}`;
}

/** One printable line: when it was stored, `place`, its tag and keys, and its body. */
export function messageLine(message: MessageExt, place: string): string {
  const { tags, keys } = message;
  const labels = (tags === undefined ? '' : ` tag=${tags}`) + (keys.length === 0 ? '' : ` keys=${keys.join(',')}`);
  return printable(`${timeText(message.storeTimestamp)} ${place}${labels} ${bodyText(message.body)}`) + '\n';
}
