export { RequestCode, ResponseCode } from '../packages/protocol/codes';
export type { WaitForIdleOptions } from './idle';
export type { MockMessage, PublishedMessage } from './messages';
export { MockCluster, type QueueOffsets } from './mock-cluster';
export type { MockClusterOptions } from './options';
export type { DelayedMessage } from './waiting-messages';
export type {
  InterceptedRequest,
  InterceptHandler,
  Interception,
  Reply,
  RequestMatcher,
  SeenRequest,
} from './wire/interceptors';
