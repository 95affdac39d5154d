export * from './admin';
export type { ClientOptions, OutgoingRequest, RPCHook } from './client/client-options';
export { AccessDeniedError, BrokerError, TopicNotFoundError } from './client/errors';
export { ServiceState } from './support/service-state';
export type { Consumer } from './consumer/consumer';
export type { StartOptions } from './consumer/consumer-impl';
export type { FilterMessageHook } from './consumer/filter-hooks';
export { ConsumeFromWhere, type ConsumerOptions, MessageModel } from './consumer/consumer-options';
export type { ConsumerEvents } from './consumer/events';
export { DefaultLitePullConsumer } from './consumer/lite-pull/default-lite-pull-consumer';
export type { SeekTarget } from './consumer/lite-pull/default-lite-pull-consumer-impl';
export type {
  LitePullConsumerOptions,
  OnAssigned,
  OnRevoked,
  PollOptions,
} from './consumer/lite-pull/lite-pull-options';
export type { Landmark } from './consumer/offsets/landmark';
export { LocalFileOffsetStore } from './consumer/offsets/local-file-offset-store';
export { MemoryOffsetStore } from './consumer/offsets/memory-offset-store';
export type { OffsetStore, QueueOffset } from './consumer/offsets/offset-store';
export type { TopicsOrQueues } from './consumer/pauses';
export { DefaultMQPushConsumer } from './consumer/push/default-mq-push-consumer';
export {
  type AroundConsume,
  ConsumeConcurrentlyStatus,
  type ConsumeContext,
  type ConsumeHookContext,
  type ConsumeMessageHook,
  ConsumeOrderlyStatus,
  type MessageBatch,
  type MessageListener,
} from './consumer/push/listener';
export type { PopOptions } from './consumer/pop/pop-options';
export type { OrderingKey } from './consumer/pull/keyed-queue';
export type { PushConsumerOptions } from './consumer/push/push-options';
export * from './consumer/group/strategies';
export { SimpleConsumer } from './consumer/simple/simple-consumer';
export type { ReceiveOptions, SimpleConsumerOptions } from './consumer/simple/simple-options';
export type { ConsumerStatus, Counters, Problem, QueueStatus } from './consumer/status';
export * from './producer';
export { type MessageCopy, MessageExt } from './protocol/message-ext';
export type { JsonOptions } from './protocol/payload/read-json';
export { InvalidPayloadError, type SchemaIssue, type StandardSchema } from './protocol/payload/schema';
export type { MessageQueue } from './protocol/message-queue';
export { ConsumeMode } from './protocol/pop-requests';
export { MessageSelector, type SelectorInput } from './protocol/selector';
export {
  ConnectionError,
  IllegalStateError,
  InvalidArgumentError,
  LimitExceededError,
  ProtocolError,
  RocketMQError,
  TimeoutError,
  TlsError,
} from './support/errors';
export type { Logger } from './support/logger';
export type { Credentials, CredentialsProvider } from './remoting/signer';
export type { ErrorCode } from './support/error-codes';
