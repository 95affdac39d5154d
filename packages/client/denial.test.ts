import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { MockCluster, RequestCode, ResponseCode } from '../../test-broker';
import { failureOf, patient } from './clients.fixture';

const denied = { code: 'ACCESS_DENIED', retriable: false };
const temporary = { code: 'BROKER_REFUSED', retriable: true };

test.each([
  ['username cannot be null.', denied],
  ['check signature failed.', denied],
  ['User:billing is not found.', denied],
  ['User:billing not found.', denied],
  ['User:billing is disabled.', denied],
  ['User:billing has no permission to access Topic:orders from 127.0.0.1, the decision is deny.', denied],
  ['Authentication failed. Please verify the credentials and try again.', temporary],
  ['The selector "check signature failed." is odd.', temporary],
])("a proxy's SYSTEM_ERROR that says %j is %j", async (remark, expected) => {
  await using cluster = await MockCluster.start({ topics: { orders: 1 } });
  cluster.intercept(RequestCode.GET_ROUTEINFO_BY_TOPIC, ({ reply }) =>
    reply({ code: ResponseCode.SYSTEM_ERROR, remark }),
  );
  await using consumer = new DefaultMQPushConsumer({
    ...patient,
    consumerGroup: 'g',
    namesrvAddr: cluster.namesrvAddr,
  });
  consumer.subscribe('orders', '*', () => undefined);
  expect(await failureOf(consumer.start())).toMatchObject(expected);
});
