import { inspect } from 'node:util';
import { FatalListenerStartupError, rocketMQSource } from '.';
import { startCluster } from '../../scripts/cluster';
import { createContainer } from './container.fixture';

test('credentials that RocketMQ refuses are fatal, and good ones start', async () => {
  await using cluster = await startCluster({ acl: true });
  await cluster.mqadmin(['updateTopic', '-c', 'DefaultCluster', '-t', 'orders']);
  const containerWith = (credentials) =>
    createContainer({
      source: rocketMQSource({ namesrvAddr: cluster.namesrvAddr, consumerGroup: 'g', topics: 'orders', credentials }),
      listener() {},
    });

  const refused = containerWith({ ...cluster.credentials, secretKey: 'wrong-s3cret' });
  const error = await refused.start().catch((thrown) => thrown);
  expect(error).toBeInstanceOf(FatalListenerStartupError);
  expect(error.cause.code).toBe('ACCESS_DENIED');
  expect(inspect([error, refused], { depth: null })).not.toContain('s3cret');

  await using accepted = containerWith(cluster.credentials);
  await accepted.start();
  expect(accepted.status().ready).toBe(true);
});
