import { ResponseCode } from '../protocol/codes';
import type { Command, Payload } from '../remoting/command';
import { messageOf } from '../support/errors';

/** Serves one kind of request from a broker. It gives undefined for a request that is meant for another handler. */
export type BrokerRequestHandler = (
  request: Command,
  address: string,
) => Promise<Payload | undefined> | Payload | undefined;

/** The handlers for the requests that brokers make of a client, by request code. */
export class BrokerRequests {
  readonly #handlers = new Map<number, Set<BrokerRequestHandler>>();

  /** Gives a function that removes the handler. */
  register(code: number, handler: BrokerRequestHandler): () => void {
    const handlers = this.#handlers.get(code) ?? new Set();
    this.#handlers.set(code, handlers.add(handler));
    return () => handlers.delete(handler);
  }

  /** It never rejects. */
  async serve(request: Command, address: string): Promise<Payload> {
    try {
      for (const handler of this.#handlers.get(request.code) ?? []) {
        const reply = await handler(request, address);
        if (reply) return reply;
      }
    } catch (error) {
      return { code: ResponseCode.SYSTEM_ERROR, remark: messageOf(error) };
    }
    return { code: ResponseCode.REQUEST_CODE_NOT_SUPPORTED, remark: 'This client does not serve that request' };
  }
}
