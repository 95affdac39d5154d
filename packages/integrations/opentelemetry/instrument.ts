import { Consumer } from '../../consumer/consumer';
import { DefaultLitePullConsumer } from '../../consumer/lite-pull/default-lite-pull-consumer';
import { DefaultMQPushConsumer } from '../../consumer/push/default-mq-push-consumer';
import { asksForRetry } from '../../consumer/push/listener';
import { ListenerCall } from '../../consumer/push/listener-call';
import { SimpleConsumer } from '../../consumer/simple/simple-consumer';
import type { ConsumerStatus } from '../../consumer/status';
import type { Delivery } from '../../container/delivery';
import { SimpleMessageListenerContainer } from '../../container/simple-message-listener-container';
import { DefaultMQProducer } from '../../producer';
import { MessageExt } from '../../protocol/message-ext';
import { IllegalStateError } from '../../support/errors';
import { refuse } from '../../support/options';
import { clientAttributes, incomingAttributes, MESSAGE_ID } from './attributes';
import { DeliveryTracer, type Incoming, incomingOf } from './deliveries';
import { traceSends } from './sends';
import { watchStatus } from './status-metrics';
import { failureOf, type InstrumentOptions, Telemetry } from './telemetry';

/** A producer, a consumer of any kind, or a container. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- a container of any payload
export type Instrumentable = DefaultMQProducer | Consumer | SimpleMessageListenerContainer<any, any>;

const instrumented = new WeakSet<object>();

/**
 * Gives a client spans and metrics by OpenTelemetry's messaging conventions, and carries the trace context in message
 * properties. Call it before `start()`. It returns the client, and a second call does nothing.
 */
export function instrument<Client extends Instrumentable>(client: Client, options: InstrumentOptions = {}): Client {
  const given: unknown = client;
  if (!(
    given instanceof DefaultMQProducer ||
    given instanceof Consumer ||
    given instanceof SimpleMessageListenerContainer
  )) {
    refuse('What instrument is given', 'a producer, a consumer or a container', given);
  }
  if (instrumented.has(client)) return client;
  const { state } = client.status();
  if (state !== 'CREATE_JUST' && state !== 'STOPPED') throw new IllegalStateError('Call instrument() before start().');
  const telemetry = new Telemetry(options);
  if (given instanceof DefaultMQProducer) {
    given.addAroundSend(traceSends(telemetry, clientAttributes('rocketmq', undefined, given.namespace)));
  } else if (given instanceof Consumer) instrumentConsumer(given, telemetry);
  else instrumentContainer(given as SimpleMessageListenerContainer<unknown>, telemetry);
  instrumented.add(client);
  return client;
}

function instrumentConsumer(consumer: Consumer, telemetry: Telemetry): void {
  const attributes = clientAttributes('rocketmq', consumer.consumerGroup, consumer.namespace);
  const tracer = new DeliveryTracer(telemetry, attributes);
  watchStatus(telemetry.meter, attributes, () => consumer.status());
  if (consumer instanceof DefaultMQPushConsumer) {
    consumer.wrapListener(
      (listener) => (messages, context) =>
        tracer.process(
          messages.map(incomingOf),
          () => listener(messages, context),
          (result) => {
            const abortReason = context instanceof ListenerCall ? ListenerCall.abortReason(context) : undefined;
            if (abortReason) return failureOf(abortReason);
            return asksForRetry(result) ? { type: result as string } : undefined;
          },
        ),
    );
  } else if (consumer instanceof DefaultLitePullConsumer) instrumentLitePull(consumer, tracer);
  else if (consumer instanceof SimpleConsumer) instrumentSimple(consumer, tracer);
}

/** These methods are replaced on the one object, so that other consumers pay nothing. */
function instrumentLitePull(consumer: DefaultLitePullConsumer, tracer: DeliveryTracer): void {
  const poll = consumer.poll.bind(consumer);
  consumer.poll = (options) =>
    tracer.receive(
      'poll',
      () => poll(options),
      (messages) => messages,
    );
  const iterate = consumer[Symbol.asyncIterator].bind(consumer);
  consumer[Symbol.asyncIterator] = () => {
    const iterator = iterate();
    const next = iterator.next.bind(iterator);
    iterator.next = () => tracer.receive('poll', next, ({ value }) => (value ? [value] : []));
    return iterator;
  };
}

function instrumentSimple(consumer: SimpleConsumer, tracer: DeliveryTracer): void {
  const receive = consumer.receive.bind(consumer);
  consumer.receive = (options) =>
    tracer.receive(
      'receive',
      () => receive(options),
      (messages) => messages,
    );
}

function instrumentContainer(container: SimpleMessageListenerContainer<unknown>, telemetry: Telemetry): void {
  const { rocketMQ } = container.source;
  const attributes = clientAttributes(rocketMQ ? 'rocketmq' : 'rabbitmq', rocketMQ?.consumerGroup, rocketMQ?.namespace);
  const tracer = new DeliveryTracer(telemetry, attributes);
  container.wrapListener((deliveries, next) => tracer.process(deliveries.map(incomingOfDelivery), next));
  // Each start has a consumer of its own.
  container.on('started', () => {
    const session = container.run?.session;
    if (session?.consumerStatus?.())
      watchStatus(telemetry.meter, attributes, () => session.consumerStatus?.() as ConsumerStatus);
  });
}

function incomingOfDelivery({ queue, headers, message, messageId }: Delivery<unknown>): Incoming {
  const attributes = message instanceof MessageExt ? incomingAttributes(message) : { [MESSAGE_ID]: messageId };
  return { topic: queue, carrier: headers, attributes };
}
