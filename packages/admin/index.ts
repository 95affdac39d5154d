export type { Position } from './admin-context';
export type { CreateTopicOptions } from './create-topic';
export type { Finding } from './diagnosis/finding';
export type { GroupMemberInfo, GroupSubscription } from './group-view';
export type { QueueLag } from './lag';
export { type AdminOptions, MQAdmin } from './mq-admin';
export type { ReadOptions } from './read-topic';
export type { RedriveOptions, RedriveResult } from './redrive';
export type { OffsetChange } from './reset-offset';
