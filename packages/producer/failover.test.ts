import { MockCluster, RequestCode } from 'rocketmq-remoting/testing';
import { bodiesOf, startProducer } from '../client/clients.fixture';

test.concurrent.each(['before its half is confirmed', 'during its work'])(
  "a transaction whose master changes %s is not committed by the old master's offsets",
  async (when) => {
    await using cluster = await MockCluster.start({ failover: true, topics: { t: 1, other: 1 } });
    await using producer = await startProducer({ namesrvAddr: cluster.namesrvAddr, checkTransaction: () => 'UNKNOWN' });
    const failOver = async () => {
      cluster.switchMaster('broker-a');
      await producer.send({ topic: 'other', body: 'to the new master' });
    };
    const isInWork = when === 'during its work';
    if (!isInWork) cluster.interceptOnce(RequestCode.SEND_MESSAGE_V2, ({ forward }) => forward().then(failOver));
    const ends = cluster.intercept(RequestCode.END_TRANSACTION);
    const half = await producer.sendInTransaction({ topic: 't', body: 'x' }, isInWork ? failOver : () => undefined);
    expect(ends.requests.map(({ ext }) => Number(ext.tranStateTableOffset))).toEqual([half.queueOffset + 1]);
    expect(bodiesOf(cluster.messages('t'))).toEqual(['x']);
  },
);
