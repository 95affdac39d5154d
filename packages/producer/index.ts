export type { CompressionType } from '../compression/compression';
export { DefaultMQProducer } from './default-mq-producer';
export type { Message } from './message';
export { type SendResult, SendStatus } from '../sending/pending-send';
export type { ProducerOptions } from './producer-options';
export type { MessageQueueSelector, SendOptions } from './queue-choice';
export type { TraceOptions } from '../trace/trace-options';
