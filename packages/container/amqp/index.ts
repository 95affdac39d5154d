export { amqpSource } from './amqp-source';
export type { AmqpMessage, AmqpSourceOptions } from './options';
