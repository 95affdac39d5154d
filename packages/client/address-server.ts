import type { ClientRequest, IncomingMessage } from 'node:http';
import { ConnectionError, messageOf, ProtocolError, quote, RocketMQError } from '../support/errors';
import { clearTimeout, setTimeout } from '../support/timers';
import { publicAddress, readAddress, splitEntries } from './namesrv-address';

const TIMEOUT_MS = 3000;
const MAX_BODY_BYTES = 64 * 1024;

/** An HTTP server that answers a GET with the name servers, such as `10.0.0.1:9876;10.0.0.2:9876`. */
export class AddressServer {
  readonly #url: URL;
  /** For messages. */
  readonly #name: string;
  #request: ClientRequest | undefined;

  constructor(url: string) {
    this.#url = new URL(url);
    this.#name = `The address server ${quote(publicAddress(url))}`;
  }

  /** Call it once at a time. Redirects are not followed, so no request goes to a host that the user did not name. */
  async fetch(): Promise<string[]> {
    const timer = setTimeout(() => this.#request?.destroy(new Error(`no answer within ${TIMEOUT_MS} ms`)), TIMEOUT_MS);
    try {
      return this.#parse(await this.#read(await this.#get()));
    } catch (cause) {
      if (cause instanceof RocketMQError) throw cause;
      throw new ConnectionError(`${this.#name} cannot be reached: ${quote(messageOf(cause))}.`, { cause });
    } finally {
      clearTimeout(timer);
      this.close();
    }
  }

  /** Ends the request that is in flight. */
  close(): void {
    this.#request?.destroy();
    this.#request = undefined;
  }

  #get(): Promise<IncomingMessage> {
    const { get } =
      this.#url.protocol === 'https:' ? process.getBuiltinModule('node:https') : process.getBuiltinModule('node:http');
    return new Promise((resolve, reject) => {
      this.#request = get(this.#url, { agent: false }, resolve).on('error', reject);
    });
  }

  async #read(response: IncomingMessage): Promise<string> {
    if (response.statusCode !== 200) {
      throw new ConnectionError(
        `${this.#name} answered with HTTP status ${String(response.statusCode)}. Check the URL.`,
      );
    }
    let text = '';
    for await (const chunk of response.setEncoding('utf8')) {
      text += chunk as string;
      if (text.length > MAX_BODY_BYTES) throw this.#notAList();
    }
    return text;
  }

  /** As in Java, only the first line counts. */
  #parse(text: string): string[] {
    const entries = splitEntries(text.trim().split(/[\r\n]/, 1)[0] ?? '');
    if (entries.length === 0) throw new ConnectionError(`${this.#name} lists no name server.`);
    try {
      // A port is required, or the words of an error page would be taken for host names.
      if (entries.every((entry) => /:\d+$/.test(entry)))
        return [...new Set(entries.map((it) => readAddress(it, 'It')))];
    } catch {
      // The error would quote the answer, which may be any page.
    }
    throw this.#notAList();
  }

  #notAList(): ProtocolError {
    return new ProtocolError(`${this.#name} did not answer with a list such as 10.0.0.1:9876;10.0.0.2:9876.`);
  }
}
