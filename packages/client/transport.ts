import { types } from 'node:util';
import { nameOfCode, RequestCode, ResponseCode } from '../protocol/codes';
import { Property } from '../protocol/properties';
import type { Command } from '../remoting/command';
import type { Connection } from '../remoting/connection';
import { quote, toRocketMQError } from '../remoting/errors';
import { RemotingClient, type RemotingClientOptions } from '../remoting/remoting-client';
import { type Credentials, Signer } from '../remoting/signer';
import { within } from '../remoting/time';
import type { ClientConfig, OutgoingRequest } from './client-options';
import { AccessDeniedError, BrokerError } from './errors';
import { ProxyPulls } from './proxy-pulls';

/** ACL 2.0 and topic permissions answer NO_PERMISSION; ACL 1.0 answers with an exception's text. */
function isDenial({ code, remark = '' }: Command): boolean {
  return code === ResponseCode.NO_PERMISSION || (code === ResponseCode.SYSTEM_ERROR && remark.includes('AclException'));
}

/** A proxy puts its trace switch on every reply, and a broker only on that to a send. */
function isFromProxy({ code }: OutgoingRequest, reply: Command): boolean {
  const telling = code === RequestCode.HEART_BEAT || code === RequestCode.PULL_MESSAGE;
  return telling && reply.ext[Property.TRACE_ON] !== undefined;
}

/** Sends requests with what every one of them carries: common fields, the user's hook and the signature. */
export class Transport {
  readonly remoting: RemotingClient;
  readonly #config: ClientConfig;
  readonly #signer: Signer | undefined;
  /** By address. */
  readonly #proxies = new Map<string, ProxyPulls>();
  #closed = false;

  constructor(config: ClientConfig, handlers: Omit<RemotingClientOptions, 'tls'>) {
    this.remoting = new RemotingClient({ tls: config.tls, ...handlers });
    this.#config = config;
    this.#signer = config.credentials && new Signer(config.credentials);
  }

  /** Resolves with the reply, whatever its code. A denial is tried again if the credentials have rotated. */
  async request(
    address: string,
    request: OutgoingRequest,
    timeoutMs = this.#config.requestTimeoutMs,
  ): Promise<Command> {
    const loading = this.#signer?.prepare();
    if (loading) await loading;
    const hooking = this.#decorate(address, request);
    if (hooking) await hooking;
    const { wire, credentials } = this.#sign(request);
    let reply = await this.#via(address, request).request(wire, timeoutMs);
    if (isDenial(reply) && (await this.#signer?.hasNewerThan(credentials))) {
      reply = await this.#via(address, request).request(this.#sign(request).wire, timeoutMs);
    }
    if (isFromProxy(request, reply) && !this.#proxies.has(address) && !this.#closed) {
      this.#proxies.set(address, new ProxyPulls(address, this.#config.tls));
    }
    const { rpcHook } = this.#config;
    if (rpcHook?.doAfterResponse) await this.#hook(() => rpcHook.doAfterResponse?.(address, request, reply));
    return reply;
  }

  async oneWay(address: string, request: OutgoingRequest): Promise<void> {
    await this.#signer?.prepare();
    await this.#decorate(address, request);
    await this.remoting.to(address).oneWay(this.#sign(request).wire);
  }

  /** The error for a reply that is not a success. `subject` names the topic and group concerned. */
  refusal(server: string, requestCode: number, subject: string, reply: Command): BrokerError {
    // A Java exception's text goes on to its stack.
    const remark = (reply.remark ?? '').replace(/, [\w.$]+\(\w+\.java:\d+\).*/s, '');
    const said = remark === '' ? '.' : `: ${quote(this.#signer?.redact(remark) ?? remark, 400)}.`;
    const what = `${nameOfCode(RequestCode, requestCode)}${subject === '' ? '' : ` for ${subject}`}`;
    if (!isDenial(reply)) {
      const name = nameOfCode(ResponseCode, reply.code);
      return new BrokerError(`${quote(server)} refused ${what} with ${name}${said}`, reply.code);
    }
    const advice = this.#signer
      ? 'Check the credentials, their rights, and the permissions of the topic and group.'
      : 'Set the credentials option if the cluster has ACL; otherwise check the permissions of the topic and group.';
    return new AccessDeniedError(`${quote(server)} denied ${what}${said} ${advice}`, reply.code);
  }

  /** Requests in flight reject. */
  close(): void {
    this.#closed = true;
    this.remoting.close();
    for (const proxy of this.#proxies.values()) proxy.close();
  }

  #via(address: string, { code }: OutgoingRequest): Connection | ProxyPulls {
    return (code === RequestCode.PULL_MESSAGE ? this.#proxies.get(address) : undefined) ?? this.remoting.to(address);
  }

  #decorate(address: string, request: OutgoingRequest): Promise<void> | undefined {
    const { namespaceV2, enableStreamRequestType, rpcHook } = this.#config;
    if (namespaceV2 !== undefined) Object.assign(request.ext, { ns: namespaceV2, nsd: true });
    if (enableStreamRequestType) request.ext.ReqT = 0;
    return rpcHook?.doBeforeRequest && this.#hook(() => rpcHook.doBeforeRequest?.(address, request));
  }

  /** Signs a copy, so that hooks never see a token or signature. */
  #sign(request: OutgoingRequest): { wire: OutgoingRequest; credentials?: Credentials | undefined } {
    if (!this.#signer) return { wire: request };
    const wire = { code: request.code, ext: { ...request.ext }, body: request.body };
    return { wire, credentials: this.#signer.sign(wire) };
  }

  async #hook(call: () => unknown): Promise<void> {
    const { requestTimeoutMs } = this.#config;
    try {
      const result = call();
      if (!types.isPromise(result)) return;
      if (!(await within(requestTimeoutMs, result))) throw new Error(`no result within ${requestTimeoutMs} ms`);
      await result;
    } catch (error) {
      throw toRocketMQError(error, 'HOOK_FAILED', 'rpcHook failed');
    }
  }
}
