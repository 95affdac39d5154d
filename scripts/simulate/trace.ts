import { createHash } from 'node:crypto';
import { nameOfCode, RequestCode, ResponseCode } from '../../packages/protocol/codes';
import { type Command, Flag } from '../../packages/remoting/command';
import { FrameReader } from '../../packages/remoting/frame-reader';
import type { Scheduler } from './machine/scheduler';

const MAX_BODY_SHOWN = 600;

/** One line of the short timeline. */
export interface Moment {
  readonly at: number;
  readonly who: string;
  readonly text: string;
  /** The consumer group that it is about, if it is about one. */
  readonly group?: string | undefined;
}

export const seconds = (ms: number): string => `${(ms / 1000).toFixed(3)} s`;

export function formatMoment({ at, who, text }: Moment): string {
  return `${seconds(at).padStart(10)}  ${who.padEnd(8)}  ${text}`;
}

/** All that happens in a run: hashed always, and printed for those who are asked for. */
export class Trace {
  readonly timeline: Moment[] = [];
  readonly #scheduler: Scheduler;
  readonly #shown: readonly string[];
  readonly #hash = createHash('sha1');

  /** @param shown processes and servers to print, such as `p1`, `p1.2` or `broker-a`, or `all` */
  constructor(scheduler: Scheduler, shown: readonly string[]) {
    this.#scheduler = scheduler;
    this.#shown = shown;
  }

  digest(): string {
    return this.#hash.copy().digest('hex');
  }

  /** Something for the short timeline. Every verbose trace shows it too. */
  tell(who: string, text: string, group?: string): void {
    this.timeline.push({ at: this.#scheduler.now, who, text, group });
    this.#note(who, text, this.#shown.length > 0);
  }

  detail(who: string, text: string): void {
    this.#note(who, text, this.#shows(who));
  }

  /** Gives the function that takes the bytes which one end of a connection writes and reads. */
  watchSocket(who: string, peer: string): (bytes: Buffer, written: boolean) => void {
    const printer = (arrow: string): FrameReader | undefined =>
      this.#shows(who)
        ? new FrameReader((frame) => this.#print(who, `${arrow} ${peer} ${describe(frame)}`))
        : undefined;
    const [out, into] = [printer('->'), printer('<-')];
    return (bytes, written) => {
      if (written) this.#hash.update(`${this.#scheduler.now} ${peer}`).update(bytes);
      (written ? out : into)?.push(bytes);
    };
  }

  #note(who: string, text: string, shown: boolean): void {
    this.#hash.update(`${this.#scheduler.now} ${who} ${text}`);
    if (shown) this.#print(who, text);
  }

  #shows(who: string): boolean {
    return this.#shown.some((name) => name === 'all' || name === who || who.startsWith(`${name}.`));
  }

  #print(who: string, text: string): void {
    console.log(formatMoment({ at: this.#scheduler.now, who, text }));
  }
}

function describe({ code, flag, opaque, remark, ext, body }: Command): string {
  const name = nameOfCode(flag & Flag.RESPONSE ? ResponseCode : RequestCode, code);
  const fields = Object.entries(ext).map(([field, value]) => `${field}=${JSON.stringify(value).slice(1, -1)}`);
  const text = body[0] === '{'.charCodeAt(0) ? body.toString('utf8', 0, MAX_BODY_SHOWN) : `(${body.length} bytes)`;
  return [`#${opaque}`, name, remark, ...fields, body.length > 0 && text].filter(Boolean).join(' ');
}
