import { types } from 'node:util';
import { nameOfCode, RequestCode, ResponseCode } from '../protocol/codes';
import { Property } from '../protocol/properties';
import { type Command, MAX_POP_REPLY_BYTES } from '../remoting/command';
import type { Connection } from '../remoting/connection';
import { quote, toRocketMQError } from '../support/errors';
import { RemotingClient, type RemotingClientOptions } from '../remoting/remoting-client';
import { type Credentials, Signer } from '../remoting/signer';
import { within } from '../support/time';
import type { ClientConfig, OutgoingRequest } from './client-options';
import { isDenial, withDenialCode } from './denial';
import { AccessDeniedError, BrokerError } from './errors';
import { ProxyPulls } from './proxy-pulls';

/** With no body this request does nothing, and any answer shows that the server is there. */
const PROBE = { code: RequestCode.CHECK_CLIENT_CONFIG };

/** A proxy puts its trace switch on every reply, and a broker only on that to a send. */
function isFromProxy({ code }: OutgoingRequest, reply: Command): boolean {
  const isHeartbeatOrPull = code === RequestCode.HEART_BEAT || code === RequestCode.PULL_MESSAGE;
  return isHeartbeatOrPull && reply.ext[Property.TRACE_ON] !== undefined;
}

/** A broker with `rejectPullConsumerEnable` serves lite pull only on the connection that has carried the heartbeat. */
function wantsPullsWithHeartbeats({ code, remark = '' }: Command): boolean {
  return code === ResponseCode.SUBSCRIPTION_NOT_EXIST && remark.includes('pull consumer is rejected');
}

function carriesMessages({ code }: OutgoingRequest): boolean {
  return (
    code === RequestCode.SEND_MESSAGE_V2 ||
    code === RequestCode.SEND_BATCH_MESSAGE ||
    code === RequestCode.SEND_REPLY_MESSAGE_V2
  );
}

/** Sends requests with what every one of them carries: common fields, the user's hook and the signature. */
export class Transport {
  readonly remoting: RemotingClient;
  readonly #config: ClientConfig;
  readonly #signer: Signer | undefined;
  /**
   * Pulls have a connection of their own to each broker. One reply can fill a slow link for many seconds, and a 5.x
   * broker reads nothing from that connection meanwhile, so locks, commits and heartbeats must not share it.
   */
  readonly #pulls: RemotingClient;
  /** The addresses at which that is not allowed. */
  readonly #sharedPulls = new Set<string>();
  /** Pops have one too, for the same reason. Only this one accepts replies of their size. */
  readonly #pops: RemotingClient;
  /** By address. */
  readonly #proxies = new Map<string, ProxyPulls>();
  #closed = false;

  constructor(config: ClientConfig, handlers: Omit<RemotingClientOptions, 'tls'>) {
    // Whatever has ended one of a broker's two connections has probably ended the other, which may not have noticed.
    const { tls } = config;
    const reading = { ...handlers, tls, onDisconnect: (address: string) => this.#checkMain(address) };
    this.#pulls = new RemotingClient(reading);
    this.#pops = new RemotingClient({ ...reading, maxFrameBytes: MAX_POP_REPLY_BYTES });
    this.remoting = new RemotingClient({
      ...handlers,
      tls,
      probe: PROBE,
      onDisconnect: (address, error) => {
        this.#pulls.dropIfQuiet(address, error);
        this.#pops.dropIfQuiet(address, error);
        handlers.onDisconnect?.(address, error);
      },
    });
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
    const isBulk = carriesMessages(request);
    let reply = withDenialCode(await this.#via(address, request).request(wire, timeoutMs, isBulk));
    if (isDenial(reply) && (await this.#signer?.hasNewerThan(credentials))) {
      reply = withDenialCode(await this.#via(address, request).request(this.#sign(request).wire, timeoutMs, isBulk));
    }
    if (wantsPullsWithHeartbeats(reply)) this.#sharedPulls.add(address);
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
    await this.remoting.to(address).oneWay(this.#sign(request).wire, carriesMessages(request));
  }

  /** Whether the server at `address` has shown itself to be a proxy. */
  isProxy(address: string): boolean {
    return this.#proxies.has(address);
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
    this.#pulls.close();
    this.#pops.close();
    for (const proxy of this.#proxies.values()) proxy.close();
  }

  /** Probes the main connection. If that is silent or refused it closes, and is then known to be failing. */
  #checkMain(address: string): void {
    if (this.#closed || this.remoting.isFailing(address)) return;
    this.request(address, { ...PROBE, ext: {} }).catch(() => undefined);
  }

  #via(address: string, { code }: OutgoingRequest): Connection | ProxyPulls {
    if (code === RequestCode.POP_MESSAGE || code === RequestCode.NOTIFICATION) return this.#pops.to(address);
    if (code !== RequestCode.PULL_MESSAGE || this.#sharedPulls.has(address)) return this.remoting.to(address);
    return this.#proxies.get(address) ?? this.#pulls.to(address);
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
