import { once } from 'node:events';
import { clearInterval, setInterval } from '../support/timers';
import type { Io } from './command';

/** Control characters, and the marks that reorder text on a terminal. */
// eslint-disable-next-line no-control-regex -- ranges match faster than \p{Cc}
const UNSAFE = /[\u0000-\u001f\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g;
const SHORT_ESCAPES: Readonly<Record<string, string>> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };

/** Makes outside text one line that cannot drive a terminal. JSON stays valid JSON. */
export function printable(text: string): string {
  return text.replace(
    UNSAFE,
    (char) => SHORT_ESCAPES[char] ?? `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Results go to standard output, and everything else to standard error. */
export class Output {
  readonly #io: Io;
  readonly #closed = new AbortController();
  #failure: Error | undefined;
  #showsProgress = false;

  constructor(io: Io) {
    this.#io = io;
    io.stdout.on('error', (error: NodeJS.ErrnoException) => {
      if (error.code !== 'EPIPE') this.#failure ??= error;
      this.#closed.abort();
    });
    io.stderr.on('error', () => undefined);
  }

  /** Aborts when standard output takes no more. */
  get closed(): AbortSignal {
    return this.#closed.signal;
  }

  /** Why output was lost, unless the reader simply went away. */
  get failure(): Error | undefined {
    return this.#failure;
  }

  get isTerminal(): boolean {
    return this.#io.stdout.isTTY === true;
  }

  /** Writes as it is, and waits while the reader is behind. */
  async write(chunk: string | Buffer): Promise<void> {
    if (this.closed.aborted || chunk.length === 0) return;
    this.#clearProgress();
    if (this.#io.stdout.write(chunk)) return;
    await once(this.#io.stdout, 'drain', { signal: this.#io.signal }).catch(() => undefined);
  }

  lines(lines: readonly string[]): Promise<void> {
    return this.write(lines.map((line) => printable(line) + '\n').join(''));
  }

  json(value: unknown): Promise<void> {
    return this.lines([JSON.stringify(value)]);
  }

  /** Aligns columns, those of numbers to the right. */
  table(heading: readonly string[], rows: readonly (readonly (string | number)[])[]): Promise<void> {
    const cells = [heading, ...rows].map((row) => row.map((cell) => printable(String(cell))));
    const widths = heading.map((_, column) => cells.reduce((max, row) => Math.max(max, row[column]?.length ?? 0), 0));
    const pad = (cell: string, column: number): string =>
      cell[typeof rows.at(-1)?.[column] === 'number' || typeof rows[0]?.[column] === 'number' ? 'padStart' : 'padEnd'](
        widths[column] ?? 0,
      );
    return this.lines(cells.map((row) => row.map(pad).join('  ').trimEnd()));
  }

  /** A list as one JSON value on each line, or as a table. An empty one gets a note instead. */
  async list(
    json: boolean,
    items: readonly unknown[],
    heading: readonly string[],
    rows: Parameters<Output['table']>[1],
    ifEmpty: string,
  ): Promise<void> {
    if (items.length === 0) this.note(ifEmpty);
    else await (json ? this.lines(items.map((item) => JSON.stringify(item))) : this.table(heading, rows));
  }

  note(line: string): void {
    this.#clearProgress();
    this.#io.stderr.write(printable(line) + '\n');
  }

  /** Shows `describe()` while `work` lasts, unless that is over quickly. */
  progress<T>(work: Promise<T>, describe: () => string): Promise<T> {
    const { stderr } = this.#io;
    const show = (): void => {
      if (stderr.isTTY) stderr.write(`\r\u001b[K${printable(describe())}`);
      else this.note(describe());
      this.#showsProgress = stderr.isTTY === true;
    };
    const timer = setInterval(show, stderr.isTTY ? 500 : 5000);
    return work.finally(() => {
      clearInterval(timer);
      this.#clearProgress();
    });
  }

  #clearProgress(): void {
    if (this.#showsProgress) this.#io.stderr.write('\r\u001b[K');
    this.#showsProgress = false;
  }
}
