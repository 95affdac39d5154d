import {
  type Context,
  type Link,
  propagation,
  ROOT_CONTEXT,
  type TextMapGetter,
  type TextMapSetter,
  trace,
} from '@opentelemetry/api';
import type { MessageExt } from '../../protocol/message-ext';
import { refuse } from '../../support/options';

/** RocketMQ's properties, or AMQP's headers. */
export type Carrier = Readonly<Record<string, unknown>>;

/** An AMQP header may be bytes, a number or a table. */
const getter: TextMapGetter<Carrier> = {
  keys: (carrier) => Object.keys(carrier),
  get(carrier, key) {
    const value = carrier[key];
    if (typeof value === 'string') return value;
    return Buffer.isBuffer(value) ? value.toString() : undefined;
  },
};

/** A property cannot be empty, and an empty `tracestate` can. */
const setter: TextMapSetter<Record<string, unknown>> = {
  set(carrier, key, value) {
    if (value !== '') carrier[key] ??= value;
  },
};

export function extract(carrier: Carrier): Context {
  return propagation.extract(ROOT_CONTEXT, carrier, getter);
}

/** A copy of the properties, with the context added. */
export function inject(context: Context, properties: Carrier | undefined): Record<string, unknown> {
  const carrier = { ...properties };
  propagation.inject(context, carrier, setter);
  return carrier;
}

/** A link to the span in a context, or none. */
export function linksTo(context: Context, attributes: Link['attributes'] = {}): Link[] {
  const spanContext = trace.getSpanContext(context);
  return spanContext ? [{ context: spanContext, attributes }] : [];
}

/** The sender's trace context and baggage. Give it as the parent of your own span for a message that you polled. */
export function contextOf(message: MessageExt): Context {
  if (typeof message?.properties !== 'object') refuse('The message', 'one that a consumer received', message);
  return extract(message.properties);
}
