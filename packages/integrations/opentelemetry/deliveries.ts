import { type Attributes, context, type Link, ROOT_CONTEXT, SpanKind, trace } from '@opentelemetry/api';
import type { MessageExt } from '../../protocol/message-ext';
import { now } from '../../support/time';
import { BATCH_SIZE, incomingAttributes, operationAttributes, TOPIC } from './attributes';
import { type Carrier, extract, linksTo } from './carriers';
import { endSpan, type Failure, failureOf, type Telemetry } from './telemetry';

/** A received message, of RocketMQ or of RabbitMQ. */
export interface Incoming {
  readonly topic: string;
  readonly carrier: Carrier;
  readonly attributes: Attributes;
}

export function incomingOf(message: MessageExt): Incoming {
  return { topic: message.topic, carrier: message.properties, attributes: incomingAttributes(message) };
}

function batchLinks(messages: readonly Incoming[]): Link[] {
  return messages.flatMap(({ topic, carrier, attributes }) =>
    linksTo(extract(carrier), { [TOPIC]: topic, ...attributes }),
  );
}

/** The spans and metrics of one consumer or container. */
export class DeliveryTracer {
  readonly #telemetry: Telemetry;
  readonly #client: Attributes;
  readonly #process: Attributes;

  constructor(telemetry: Telemetry, client: Attributes) {
    this.#telemetry = telemetry;
    this.#client = client;
    this.#process = { ...client, ...operationAttributes('process', 'process') };
  }

  /**
   * Runs a listener call in a span, and settles as the call does.
   * @param failureIn tells whether a call that has returned counts as failed
   */
  async process(
    messages: readonly Incoming[],
    call: () => unknown,
    failureIn?: (result: unknown) => Failure | undefined,
  ): Promise<unknown> {
    const { tracer, processDuration, recordExceptions } = this.#telemetry;
    const { name, attributes } = describe('process', this.#process, messages);
    const single = messages.length === 1 ? messages[0] : undefined;
    // Never the active context: a worker has that of whoever started the consumer.
    const parent = single ? extract(single.carrier) : ROOT_CONTEXT;
    const links = single ? linksTo(parent) : batchLinks(messages);
    const details = single?.attributes ?? { [BATCH_SIZE]: messages.length };
    const span = tracer.startSpan(
      name,
      { kind: SpanKind.CONSUMER, attributes: { ...attributes, ...details }, links },
      parent,
    );
    const startedAt = now();
    let failure: Failure | undefined;
    try {
      const result = await context.with(trace.setSpan(parent, span), call);
      failure = failureIn?.(result);
      return result;
    } catch (error) {
      failure = failureOf(error);
      throw error;
    } finally {
      const outcome = endSpan(span, attributes, failure, recordExceptions);
      processDuration.record((now() - startedAt) / 1000, outcome);
      this.#count(messages, outcome);
    }
  }

  /** Records a poll, and settles as it does. One that gives nothing is not recorded, since an idle loop makes many. */
  async receive<T>(
    operation: string,
    poll: () => Promise<T>,
    messagesOf: (result: T) => readonly MessageExt[],
  ): Promise<T> {
    const startedAt = now();
    let result: T;
    try {
      result = await poll();
    } catch (error) {
      this.#received(operation, startedAt, [], failureOf(error));
      throw error;
    }
    const messages = messagesOf(result);
    if (messages.length > 0) this.#received(operation, startedAt, messages.map(incomingOf), undefined);
    return result;
  }

  #received(operation: string, startedAt: number, messages: readonly Incoming[], failure: Failure | undefined): void {
    const { tracer, operationDuration } = this.#telemetry;
    const common = { ...this.#client, ...operationAttributes(operation, 'receive') };
    const { name, attributes } = describe(operation, common, messages);
    const span = tracer.startSpan(name, {
      kind: SpanKind.CLIENT,
      // The API takes a reading of the performance clock too.
      startTime: startedAt,
      attributes: { ...attributes, [BATCH_SIZE]: messages.length },
      links: batchLinks(messages),
    });
    const outcome = endSpan(span, attributes, failure, true);
    operationDuration.record((now() - startedAt) / 1000, outcome);
    this.#count(messages, outcome);
  }

  #count(messages: readonly Incoming[], attributes: Attributes): void {
    const { consumed } = this.#telemetry;
    if (TOPIC in attributes) consumed.add(messages.length, attributes);
    else for (const { topic } of messages) consumed.add(1, { ...attributes, [TOPIC]: topic });
  }
}

/** An operation has a topic only if all its messages share one. */
function describe(
  operation: string,
  common: Attributes,
  messages: readonly Incoming[],
): { name: string; attributes: Attributes } {
  const topic = messages[0]?.topic;
  if (topic === undefined || messages.some((other) => other.topic !== topic))
    return { name: operation, attributes: common };
  return { name: `${operation} ${topic}`, attributes: { ...common, [TOPIC]: topic } };
}
