export { type Version, VERSIONS } from '../java';
export { usualFailover } from './failover';
export { type RabbitMQ, startRabbitMQ } from './rabbitmq';
export type { Broker } from './broker-set';
export { type ClusterOptions, mqadmin, type RealCluster, startCluster } from './rocketmq';
export type { Certificates, Credentials, Subscriber } from './security';
