export type { CompressionType } from '../protocol/compression';
export { DefaultMQProducer } from './default-mq-producer';
export type { Message } from './message';
export { type SendResult, SendStatus } from './parcel';
export type { ProducerOptions } from './producer-options';
export type { MessageQueueSelector, SendOptions } from './queue-choice';
export type { TraceOptions } from './trace/trace-options';

export type { Position } from './admin/admin-context';
export type { CreateTopicOptions } from './admin/create-topic';
export type { Finding } from './admin/diagnosis/finding';
export type { GroupMemberInfo, GroupSubscription } from './admin/group-view';
export type { QueueLag } from './admin/lag';
export { type AdminOptions, MQAdmin } from './admin/mq-admin';
export type { ReadOptions } from './admin/read-topic';
export type { RedriveOptions, RedriveResult } from './admin/redrive';
export type { OffsetChange } from './admin/reset-offset';
