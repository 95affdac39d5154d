import type { Socket } from 'node:net';
import { isPromise } from 'node:util/types';
import { RequestCode } from '../../packages/protocol/codes';
import { SEND_FIELD_LETTERS } from '../../packages/protocol/requests';
import type { Command, Payload } from '../../packages/remoting/command';
import { callback, refuse } from '../../packages/support/options';
import { setTimeout } from '../../packages/support/timers';
import { type Answer, replyTo } from './peer';

/** A reply: a response code, and optionally a remark, header fields (`ext`) and a body. */
export type Reply = Payload;

/** A request on its way. */
export interface SeenRequest {
  /** One of `RequestCode`. */
  readonly code: number;
  /** The header fields, as text. Those of a send have their long names, whichever form it came in. */
  readonly ext: Readonly<Record<string, string | undefined>>;
  /** The body, empty if there is none. */
  readonly body: Buffer;
  /** The server it is for or from, such as `namesrv`, `broker-a` or `broker-a-slave`. */
  readonly server: string;
  /** True for a request that a broker sends to a client. */
  readonly toClient: boolean;
  /** The server's end of the connection. Destroy it to cut the connection. */
  readonly socket: Socket;
}

/** A request that waits for its handler to end. If the handler does nothing, the request carries on. */
export interface InterceptedRequest extends SeenRequest {
  /** Answers with this instead. Unless `forward` was called, the request is never carried out. */
  readonly reply: (reply: Reply) => void;
  /** Sends no reply. Unless `forward` was called, the request is never carried out. */
  readonly drop: () => void;
  /** Carries the request out now and gives its reply, if any. The sender gets that once the handler ends. */
  readonly forward: () => Promise<Reply | undefined>;
  /** Resolves after `ms` of real time, under fake timers too. Await it to delay the request or its reply. */
  readonly delay: (ms: number) => Promise<void>;
}

/** Which requests to intercept: a request code, several, or a test. */
export type RequestMatcher = number | readonly number[] | ((request: SeenRequest) => boolean);

/** Decides what becomes of a request. If it throws, the request fails and `stop()` rejects with that error. */
export type InterceptHandler = (request: InterceptedRequest) => unknown;

/** An interceptor that is in place. */
export interface Interception {
  /** The requests it has caught so far, oldest first. */
  readonly requests: readonly SeenRequest[];
  /** Resolves with the first of them, once the handler has ended. */
  readonly first: Promise<SeenRequest>;
  /** Lets later requests pass. */
  readonly remove: () => void;
}

interface Interceptor {
  readonly matches: (request: SeenRequest) => boolean;
  readonly handle: (request: InterceptedRequest, seen: SeenRequest) => unknown;
  readonly onHandled: (request: SeenRequest) => void;
}

type Next = () => Answer | Promise<Answer>;

const COMPACT_SENDS: readonly number[] = [
  RequestCode.SEND_MESSAGE_V2,
  RequestCode.SEND_BATCH_MESSAGE,
  RequestCode.SEND_REPLY_MESSAGE_V2,
];

/** The header of a request, with the one-letter fields of a compact send under their long names too. */
export function expandFields({ code, ext }: Command): Command['ext'] {
  if (!COMPACT_SENDS.includes(code)) return ext;
  const fields = { ...ext };
  for (const [name, letter] of SEND_FIELD_LETTERS) fields[name] ??= ext[letter];
  return fields;
}

/** A chain of interceptors, in the order they were added. */
export class Interceptors {
  /** What matchers and handlers have thrown. */
  readonly failures: unknown[] = [];
  readonly #chain = new Set<Interceptor>();

  add(matcher: RequestMatcher, handler: InterceptHandler, once: boolean): Interception {
    callback()(handler, 'The handler');
    const requests: SeenRequest[] = [];
    let onHandled: Interceptor['onHandled'] = () => undefined;
    const first = new Promise<SeenRequest>((resolve) => (onHandled = resolve));
    const remove = (): void => void this.#chain.delete(interceptor);
    const interceptor: Interceptor = {
      matches: toPredicate(matcher),
      onHandled,
      handle: (request, seen) => {
        if (once) remove();
        requests.push(seen);
        return handler(request);
      },
    };
    this.#chain.add(interceptor);
    return { requests, first, remove };
  }

  clear(): void {
    this.#chain.clear();
  }

  /** Until a handler awaits something, this runs synchronously, so watching requests does not reorder them. */
  run(request: Command, place: Pick<SeenRequest, 'server' | 'socket' | 'toClient'>, last: Next): Promise<Answer> {
    const carryOut = async (): Promise<Answer> => {
      try {
        return await last();
      } catch (error) {
        return replyTo(error);
      }
    };
    if (this.#chain.size === 0) return carryOut();
    const seen = { code: request.code, ext: expandFields(request), body: request.body, ...place };
    return [...this.#chain].reduceRight((next, link) => () => this.#pass(link, seen, next), carryOut)();
  }

  async #pass(link: Interceptor, seen: SeenRequest, next: () => Promise<Answer>): Promise<Answer> {
    let forwarded: Promise<Answer> | undefined;
    let verdict: { reply: Answer } | undefined;
    const forward = (): Promise<Answer> => (forwarded ??= next());
    try {
      if (!this.#chain.has(link) || !link.matches(seen)) return await next();
      const controls = {
        forward,
        reply: (reply: Reply) => {
          if (!Number.isInteger(reply?.code)) refuse('A reply', 'an object with a response code', reply);
          verdict = { reply };
        },
        drop: () => void (verdict = { reply: undefined }),
        delay: (ms: number) => new Promise<void>((resolve) => setTimeout(resolve, ms).unref()),
      };
      const result = link.handle({ ...seen, ...controls }, seen);
      if (isPromise(result)) await result;
    } catch (error) {
      this.failures.push(error);
      verdict = { reply: replyTo(error) };
    }
    link.onHandled(seen);
    if (verdict) return verdict.reply;
    return seen.socket.destroyed ? undefined : forward();
  }
}

function toPredicate(matcher: RequestMatcher): (request: SeenRequest) => boolean {
  if (typeof matcher === 'function') return matcher;
  const codes = [matcher].flat();
  if (!codes.every(Number.isInteger)) refuse('The matcher', 'a RequestCode, a list of them or a function', matcher);
  return ({ code }) => codes.includes(code);
}
