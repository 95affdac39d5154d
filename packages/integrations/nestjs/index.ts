export { RocketMQConsumers } from './consumers';
export { RocketMQHealthIndicator, type RocketMQHealth } from './health-indicator';
export { RocketMQListener, type RocketMQListenerOptions } from './listener-decorator';
export type { GroupOptions, RocketMQModuleAsyncOptions, RocketMQModuleOptions } from './module-options';
export { RocketMQModule } from './rocketmq-module';
