export {
  type BodyConverter,
  bytesConverter,
  jsonConverter,
  type JsonConverterOptions,
  type MessageConverter,
  protobufConverter,
  type ProtobufFile,
  type ProtobufType,
  textConverter,
} from './converters';
export type { Delivery, ReceivedMessage } from './delivery';
export {
  FatalListenerStartupError,
  ImmediateAcknowledgeError,
  ImmediateRequeueError,
  ListenerExecutionFailedError,
  MessageConversionError,
  RejectAndDontRequeueError,
} from './errors';
export { AcknowledgeMode, type ContainerOptions, type RetryOptions } from './options';
export type { PayloadLimits } from '../protocol/payload/limits';
export {
  type ContainerEvents,
  type ContainerState,
  type ContainerStatus,
  SimpleMessageListenerContainer,
} from './simple-message-listener-container';
export type { MessageSource } from './source';
export { rocketMQSource, type RocketMQSourceOptions } from './rocketmq-source';
