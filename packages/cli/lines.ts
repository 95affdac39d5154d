import { TextDecoder } from 'node:util';
import { InvalidArgumentError, quote } from '../support/errors';

/** A line that is not blank. */
export interface Line {
  /** Counted from 1, blank lines included. */
  readonly number: number;
  readonly text: string;
}

/**
 * Splits text into lines, a chunk's worth at a time. Any line ending will do; blank lines and byte-order marks, which
 * joined files have in the middle too, are left out.
 */
export async function* readLines(
  source: AsyncIterable<Buffer>,
  encoding: string,
  maxBytes: number,
): AsyncGenerator<Line[], void> {
  const decoder = decoderFor(encoding);
  let [partial, number, afterReturn] = ['', 0, false];
  const tooLong = (at: number): Error =>
    new InvalidArgumentError(`Line ${at} is over the ${maxBytes} bytes that a message can hold.`);
  const notText = (where: string): Error => {
    const advice =
      'Name its encoding, as in --encoding utf-16le or --encoding gbk, or send its bytes as one message with --whole.';
    return new InvalidArgumentError(`The input is not ${decoder.encoding} text, ${where}. ${advice}`);
  };
  const take = (chunk: Buffer | undefined): Line[] => {
    let text: string;
    try {
      text = decoder.decode(chunk, { stream: chunk !== undefined });
    } catch {
      throw notText(`on or after line ${number + 1}`);
    }
    const pieces = (afterReturn && text.startsWith('\n') ? text.slice(1) : text).split(/\r\n|\r|\n/);
    if (text !== '') afterReturn = text.endsWith('\r');
    pieces[0] = partial + (pieces[0] ?? '');
    partial = chunk ? (pieces.pop() ?? '') : '';
    const lines = pieces.flatMap((piece) => {
      number++;
      if (piece.includes('\0')) throw notText(`as line ${number} has a NUL character`);
      if (Buffer.byteLength(piece) > maxBytes) throw tooLong(number);
      return piece.trim() === '' ? [] : { number, text: piece.replace(/^\ufeff+/, '') };
    });
    if (partial.length > maxBytes) throw tooLong(number + 1);
    return lines;
  };
  for await (const chunk of source) yield take(chunk);
  yield take(undefined);
}

function decoderFor(encoding: string): TextDecoder {
  try {
    return new TextDecoder(encoding, { fatal: true });
  } catch (cause) {
    throw new InvalidArgumentError(
      `--encoding ${quote(encoding)} is unknown. Try utf-8, utf-16le, gbk or windows-1252.`,
      { cause },
    );
  }
}
