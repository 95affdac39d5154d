import { ResponseCode } from '../protocol/codes';
import type { Schema, Values } from '../protocol/fields';
import { serializeBody } from '../protocol/json';
import type { Namespace } from '../protocol/names';
import type { RequestSpec } from '../protocol/requests';
import type { Command, ExtFields } from '../remoting/command';
import { quote } from '../support/errors';
import type { Routes } from './routes';
import type { Transport } from './transport';

export interface CallOptions {
  /** Default: the broker's master. */
  readonly address?: string | undefined;
  /** Sent as JSON. */
  readonly body?: object;
  /** Response codes, besides SUCCESS, that are answers and not refusals. */
  readonly accept?: readonly number[] | undefined;
  readonly timeoutMs?: number | undefined;
  /** Names the topic and group in a refusal, when the header fields do not. */
  readonly subject?: string;
}

const NAME_FIELDS = ['topic', 'consumerGroup', 'producerGroup', 'group', 'originTopic'];

/** Makes any request of `Requests` to a broker, by the broker's name. */
export class BrokerCaller {
  readonly #transport: Transport;
  readonly #routes: Routes;
  readonly #namespace: Namespace;

  constructor(transport: Transport, routes: Routes, namespace: Namespace) {
    this.#transport = transport;
    this.#routes = routes;
    this.#namespace = namespace;
  }

  /**
   * Rejects with a `BrokerError` on a refusal. It takes over `fields`, and puts the namespace on the names there; names
   * in a body are the caller's to wrap.
   */
  async call<S extends Schema>(
    brokerName: string,
    spec: RequestSpec<S>,
    fields: Values<S>,
    { address = this.#routes.master(brokerName), body, accept, timeoutMs, subject }: CallOptions = {},
  ): Promise<Command> {
    const ext = fields as ExtFields;
    if (this.#namespace.isSet) {
      for (const key of NAME_FIELDS) if (typeof ext[key] === 'string') ext[key] = this.#namespace.wrap(ext[key]);
    }
    // A proxy stands at one address for every broker, and forwards by this field.
    ext.bname = brokerName;
    const request = { code: spec.code, ext, body: body && serializeBody(body) };
    const reply = await this.#transport.request(address, request, timeoutMs);
    if (reply.code === ResponseCode.SUCCESS || accept?.includes(reply.code)) return reply;
    subject ??= subjectOf(ext.topic, ext.consumerGroup ?? ext.group);
    throw this.#transport.refusal(brokerName, spec.code, subject, reply);
  }
}

/** Words for the resources that a request touches. */
export function subjectOf(topic: ExtFields[string], group: ExtFields[string]): string {
  const parts = Object.entries({ topic, group }).filter(([, name]) => name !== undefined);
  return parts.map(([kind, name]) => `${kind} ${quote(String(name))}`).join(' and ');
}
