import type { MessageExt } from '../../protocol/message-ext';
import { MessageSelector } from '../../protocol/selector';
import { InvalidArgumentError, quote } from '../../support/errors';
import { secondSubscription, selectsSame } from '../subscriptions';
import type { MessageListener } from './listener';

/** A topic's own listeners. Undefined stands for the default listener. */
interface Routes {
  readonly byTag: ReadonlyMap<string, MessageListener | undefined>;
  /** Takes the messages with any other tag. */
  readonly rest: MessageListener | undefined;
  /** False when all messages go to `rest`, so that no tag has to be decoded. */
  readonly usesTags: boolean;
}

/** Knows which listener a message goes to. Nothing is forgotten at `unsubscribe`, since retries may still come. */
export class TopicListeners {
  defaultListener: MessageListener | undefined;
  readonly #topics = new Map<string, Routes>();

  /** Throws if there is none, as for a retry that only an earlier version of the program subscribed to. */
  listenerOf(message: MessageExt): MessageListener {
    const listener = this.#find(message);
    if (!listener)
      throw noListener(message.topic, this.#topics.get(message.topic)?.usesTags ? message.tags : undefined);
    return listener;
  }

  /** Whether two messages may be in one call. A retry queue mixes topics, and any queue mixes tags. */
  readonly belongTogether = (first: MessageExt, next: MessageExt): boolean =>
    first.topic === next.topic && this.#find(first) === this.#find(next);

  /** Throws unless each message that the selector lets through has a listener. */
  requireListeners(topic: string, { tags }: MessageSelector): void {
    const routes = this.#topics.get(topic);
    for (const tag of tags.length > 0 ? tags : [undefined])
      if (!(ownListener(routes, tag) ?? this.defaultListener))
        throw noListener(topic, routes?.usesTags ? tag : undefined);
  }

  /** Notes a subscription that takes the place of any earlier one. Retries of other tags keep their listeners. */
  replace(topic: string, { tags }: MessageSelector, listener: MessageListener | undefined): void {
    const earlier = this.#topics.get(topic);
    if (listener) this.#set(topic, tags.length > 0 ? earlier : undefined, tags, () => listener, listener);
    else this.#set(topic, earlier, tags, (tag) => ownListener(earlier, tag), earlier?.rest);
  }

  /** Notes a subscription beside `current`, and gives the selector for both. Throws if a message could match both. */
  add(
    topic: string,
    current: MessageSelector,
    added: MessageSelector,
    listener: MessageListener | undefined,
  ): MessageSelector {
    const earlier = this.#topics.get(topic);
    if (selectsSame(current, added) && !earlier?.usesTags && listener === earlier?.rest) return current;
    const shared = added.tags.find((tag) => current.tags.includes(tag));
    let problem: string | undefined;
    if (current.type === 'SQL92' || added.type === 'SQL92')
      problem = 'Messages cannot be routed by an SQL92 condition. Subscribe once, and join conditions with OR.';
    else if (current.tags.length === 0 || added.tags.length === 0 || shared !== undefined)
      problem = `Both match ${shared === undefined ? 'the same messages' : `the tag ${quote(shared)}`}, and a message goes to one listener only.`;
    else if (!listener) problem = `Give it a listener of its own, or subscribe once, as in 'a || b'.`;
    if (problem) throw secondSubscription(topic, current, added, problem);
    this.#set(topic, earlier, added.tags, () => listener, undefined);
    return MessageSelector.byTag([...current.tags, ...added.tags]);
  }

  #set(
    topic: string,
    earlier: Routes | undefined,
    tags: readonly string[],
    listenerOf: (tag: string) => MessageListener | undefined,
    rest: MessageListener | undefined,
  ): void {
    const byTag = new Map(earlier?.byTag);
    for (const tag of tags) byTag.set(tag, listenerOf(tag));
    this.#topics.set(topic, { byTag, rest, usesTags: [...byTag.values()].some((listener) => listener !== rest) });
  }

  #find(message: MessageExt): MessageListener | undefined {
    const routes = this.#topics.get(message.topic);
    return (routes?.usesTags ? ownListener(routes, message.tags) : routes?.rest) ?? this.defaultListener;
  }
}

function ownListener(routes: Routes | undefined, tag: string | undefined): MessageListener | undefined {
  return tag !== undefined && routes?.byTag.has(tag) ? routes.byTag.get(tag) : routes?.rest;
}

function noListener(topic: string, tag: string | undefined): InvalidArgumentError {
  const subject = `${tag === undefined ? '' : `the tag ${quote(tag)} of `}the topic ${quote(topic)}`;
  return new InvalidArgumentError(
    `There is no listener for ${subject}. Call registerMessageListener(), or pass one to subscribe().`,
  );
}
