import { type Attributes, context, SpanKind, trace } from '@opentelemetry/api';
import type { AroundSend, Message } from '../../producer';
import { FIELD_NAMES } from '../../producer/message';
import { now } from '../../support/time';
import {
  BATCH_SIZE,
  MESSAGE_ID,
  operationAttributes,
  outgoingAttributes,
  PARTITION,
  partitionOf,
  TOPIC,
} from './attributes';
import { extract, inject, linksTo } from './carriers';
import { endSpan, type Failure, failureOf, type Telemetry } from './telemetry';

const isRecord = (value: unknown): boolean =>
  typeof value === 'object' && value !== null && !(Symbol.iterator in value);

/** A message of another shape is left as it is, for the producer to refuse in its own words. */
function hasMessageShape(message: Message): boolean {
  return (
    isRecord(message) &&
    typeof message.topic === 'string' &&
    (message.properties === undefined || isRecord(message.properties))
  );
}

function withProperties(message: Message, properties: Record<string, unknown>): Message {
  const copy: Record<string, unknown> = { ...message };
  // A spread leaves out the getters of a class.
  if (Object.getPrototypeOf(message) !== Object.prototype) {
    for (const field of FIELD_NAMES) copy[field] = message[field as keyof Message];
  }
  copy.properties = properties;
  return copy as unknown as Message;
}

/** Gives each send a span and metrics, and puts the span's context into its messages. */
export function traceSends(telemetry: Telemetry, client: Attributes): AroundSend {
  const common = { ...client, ...operationAttributes('send', 'send') };
  return async (messages, next, { method }) => {
    if (!messages.every(hasMessageShape)) return next();
    const first = messages[0] as Message;
    const attributes = { ...common, [TOPIC]: first.topic };
    // By the conventions, a message that has a context already keeps it, and the span links to it.
    const ownLinks = messages.map(({ properties }) => (properties ? linksTo(extract(properties)) : []));
    const kind = ownLinks.every((links) => links.length > 0) ? SpanKind.CLIENT : SpanKind.PRODUCER;
    const details =
      messages.length > 1
        ? { [BATCH_SIZE]: messages.length }
        : outgoingAttributes(first, method === 'sendInTransaction');
    const span = telemetry.tracer.startSpan(`send ${first.topic}`, {
      kind,
      attributes: { ...attributes, ...details },
      links: ownLinks.flat(),
    });
    const active = trace.setSpan(context.active(), span);
    const carrying = messages.map((message, index) =>
      ownLinks[index]?.length ? message : withProperties(message, inject(active, message.properties)),
    );
    const startedAt = now();
    let failure: Failure | undefined;
    try {
      // Not run in the span's context: sockets and timers that a send opens would keep that for good.
      const [result] = await next(carrying);
      if (result) span.setAttribute(PARTITION, partitionOf(result.messageQueue));
      if (result && messages.length === 1) span.setAttribute(MESSAGE_ID, result.msgId);
    } catch (error) {
      failure = failureOf(error);
    }
    const outcome = endSpan(span, attributes, failure, true);
    telemetry.sent.add(messages.length, outcome);
    telemetry.operationDuration.record((now() - startedAt) / 1000, outcome);
    return undefined;
  };
}
