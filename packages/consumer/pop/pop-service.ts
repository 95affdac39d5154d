import { setMaxListeners } from 'node:events';
import { PopApi } from '../../client/pop-api';
import type { TopicRoute } from '../../client/routes';
import type { RetryLimit } from '../../dispatch/retry-decision';
import type { MessageQueue } from '../../protocol/message-queue';
import { isRetryTopic } from '../../protocol/names';
import { ANY_QUEUE, type Assignment } from '../../protocol/pop-requests';
import { type MessageSelector, toSelector } from '../../protocol/selector';
import { fanOut } from '../../support/fan-out';
import type { Member } from '../group/member';
import { Acks } from './acks';
import type { PopContext } from './pop-context';
import type { PopQueue } from './pop-queue';
import { explainRefusal } from './pop-start';
import { type PopDemand, PopWindow } from './pop-window';
import { PoppedTopic, type PopQueueStatus } from './popped-topic';
import { Suspects } from './suspects';

/** How a kind of consumer uses POP. */
export interface PopUse {
  /** Whether the brokers assign the queues and the mode. Otherwise every topic is popped, from all its brokers. */
  readonly followsBrokers: boolean;
  readonly demand: PopDemand;
  readonly limit: RetryLimit;
  readonly reader: PopContext['reader'];
}

/** What a member is to pop of one topic. */
export interface PopShare {
  /** A queue's id may be `ANY_QUEUE`. */
  readonly queues: readonly MessageQueue[];
  readonly route: TopicRoute | undefined;
  readonly selector: MessageSelector | undefined;
  /** Whether this member has stored the group's first offsets, so that nobody can have pulled the topic. */
  readonly isNewGroup: boolean;
}

/** All that a consumer pops. */
export class PopService {
  readonly window: PopWindow;
  readonly #context: PopContext;
  readonly #followsBrokers: boolean;
  readonly #topics = new Map<string, PoppedTopic>();
  readonly #closing = new Map<PoppedTopic, Promise<void>>();
  /** By broker. */
  readonly #acks = new Map<string, Acks>();
  readonly #ended = new AbortController();

  constructor(member: Member, use: PopUse, { pauses, host }: Pick<PopContext, 'pauses' | 'host'>) {
    const { followsBrokers, demand, limit, reader } = use;
    const api = new PopApi(member.instance, member.config.consumerGroup);
    const window = (this.window = new PopWindow(demand, host.budget, member.traits));
    const acksOf = (brokerName: string): Acks => this.#acksOf(brokerName);
    this.#context = { ...member, pauses, reader, host, api, demand, limit, window, suspects: new Suspects(), acksOf };
    this.#followsBrokers = followsBrokers;
    setMaxListeners(0, this.#ended.signal);
  }

  get held(): PopQueue[] {
    return this.#all.flatMap(({ held }) => held);
  }

  get #all(): PoppedTopic[] {
    return [...this.#topics.values(), ...this.#closing.keys()];
  }

  pops(topic: string): boolean {
    return this.#topics.has(topic);
  }

  /** Rejects if a broker of the topic does not have POP. It takes nothing, and stores no offset. */
  async check(topic: string, route: TopicRoute | undefined): Promise<void> {
    const { api, heartbeats } = this.#context;
    const reachable = route?.brokerNames.filter((name) => heartbeats.session(name)) ?? [];
    await fanOut(reachable, async (brokerName) => {
      const source = { queue: { topic, brokerName, queueId: ANY_QUEUE }, selector: toSelector(), orderly: false };
      const failure = await api.awaitMessages(source, 0).then(
        () => undefined,
        (error: unknown) => error,
      );
      // Any other failure may pass, and the pop loop reports it.
      const refusal = explainRefusal(this.#context, brokerName, failure);
      if (refusal) throw refusal;
    });
  }

  /** `own` for a topic whose queues the members share out themselves. Undefined if no broker can tell at present. */
  async assignments(topic: string, route: TopicRoute): Promise<readonly Assignment[] | 'own' | undefined> {
    const { api, config, instance, heartbeats } = this.#context;
    if (isRetryTopic(topic)) return 'own';
    if (!this.#followsBrokers) {
      return route.brokerNames.map((brokerName) => ({
        messageQueue: { topic, brokerName, queueId: ANY_QUEUE },
        mode: 'POP',
      }));
    }
    // The mode is set on each broker by itself, so all members ask the same one.
    const brokerName = route.brokerNames.find((name) => heartbeats.session(name));
    if (brokerName === undefined) return undefined;
    const query = { topic, clientId: instance.clientId, strategyName: config.allocateMessageQueueStrategy.name };
    return api.assignments(brokerName, query).catch((error: unknown) => {
      throw explainRefusal(this.#context, brokerName, error) ?? error;
    });
  }

  /** Begins, changes or ends the pops of a topic. Gives the readable queues that they may take from. */
  assign(topic: string, { queues, route, selector, isNewGroup }: PopShare): readonly MessageQueue[] {
    let popped = this.#topics.get(topic);
    // A topic without a route may only be restarting, so its running calls go on.
    const isWanted = selector !== undefined && (queues.length > 0 || (!route && popped !== undefined));
    if (popped && !isWanted) this.#close(popped, false);
    if (!isWanted) return [];
    if (!popped) this.#topics.set(topic, (popped = new PoppedTopic(this.#context, topic, selector, isNewGroup)));
    popped.assign(queues, route);
    return popped.queues;
  }

  /** At once: the old selector would go on dropping messages that the new one wants. */
  subscriptionsChanged(): void {
    for (const popped of [...this.#topics.values()]) {
      const selector = this.#context.subscriptions.selectorOf(popped.topic);
      if (selector === popped.selector) continue;
      this.#close(popped, false);
      if (selector)
        this.#topics.set(popped.topic, new PoppedTopic(this.#context, popped.topic, selector, popped.hasBegun));
    }
  }

  applyPause(): void {
    for (const popped of this.#all) popped.applyPause();
  }

  memberLeft(): void {
    for (const popped of this.#topics.values()) popped.memberLeft();
  }

  tick(at: number): void {
    for (const popped of this.#all) popped.tick(at);
    this.window.schedule();
  }

  status(): PopQueueStatus[] {
    return this.#all.flatMap((popped) => popped.status());
  }

  /** Stops popping, lets running calls finish, and sends the last acks. It never rejects. */
  async stop(): Promise<void> {
    for (const popped of this.#topics.values()) this.#close(popped, this.#context.demand.finishesBuffer());
    await Promise.all(this.#closing.values());
    this.#ended.abort();
  }

  #close(popped: PoppedTopic, finishBuffer: boolean): void {
    this.#topics.delete(popped.topic);
    const closed = popped.close(finishBuffer).then(() => void this.#closing.delete(popped));
    this.#closing.set(popped, closed);
  }

  #acksOf(brokerName: string): Acks {
    const known = this.#acks.get(brokerName);
    if (known) return known;
    const { api, health } = this.#context;
    const onCaughtUp = (): void => this.#topics.forEach((popped) => popped.resumeLoops());
    const acks = new Acks(brokerName, { api, health, ended: this.#ended.signal, onCaughtUp });
    this.#acks.set(brokerName, acks);
    return acks;
  }
}
