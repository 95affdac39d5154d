import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import pino from 'pino';
import { DefaultMQProducer, DefaultMQPushConsumer } from '../../packages';
import { splitAddress } from '../../packages/remoting/address';
import { encodeFrame } from '../../packages/remoting/command';
import { MockCluster, RequestCode } from '..';
import { pullFields } from '../raw-client.fixture';

/** What every test runner is given, with its fake timers on. None of them advances those timers. */
export const CASES = {
  async 'the mock keeps its own time'() {
    const cluster = await MockCluster.start({ topics: { t: 1 }, delayLevelsMs: [20] });
    cluster.interceptOnce(RequestCode.PULL_MESSAGE, ({ delay }) => delay(5));
    cluster.publish({ topic: 't', body: 'delayed', delayLevel: 1 });
    const socket = connect(splitAddress(cluster.addressOf('broker-a')));
    const pull = { code: RequestCode.PULL_MESSAGE, ext: pullFields({ sysFlag: 6, suspendTimeoutMillis: 60_000 }) };
    socket.write(encodeFrame(pull, { encoding: 0, version: 413, opaque: 1, flag: 0 }));
    assert.match(String(await once(socket, 'data')), /delayed/);
    await assert.rejects(cluster.waitForIdle('g', { timeoutMs: 20, topics: 't' }), /has 1 left/);
    await cluster.stop();
  },

  async "a delivery time counts from the service's own clock"() {
    const cluster = await MockCluster.start({ topics: { timeouts: 1 } });
    const producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr: cluster.namesrvAddr });
    await producer.start();
    for (let round = 0; round < 3; round++) {
      await producer.send({ topic: 'timeouts', body: 'unpaid', deliverAt: Date.now() + 30 * 60_000 });
      cluster.advanceTime(29 * 60_000);
      assert.equal(cluster.messages('timeouts').length, round);
      cluster.advanceTime(60_000);
      assert.equal(cluster.messages('timeouts').length, round + 1);
    }
    await producer.shutdown();
    await cluster.stop();
  },

  async 'a message is sent, retried and dead-lettered'() {
    const cluster = await MockCluster.start({ topics: { orders: 2 } });
    const { namesrvAddr } = cluster;
    const logger = pino({ level: 'silent' });
    const producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr });
    const consumer = new DefaultMQPushConsumer({ consumerGroup: 'billing', namesrvAddr, maxReconsumeTimes: 2, logger });
    const attempts = [];
    consumer.subscribe('orders', '*', ([message]) => {
      attempts.push(message.reconsumeTimes);
      return 'RECONSUME_LATER';
    });
    await Promise.all([producer.start(), consumer.start()]);
    await producer.send({ topic: 'orders', body: 'bad' });
    await cluster.waitForIdle('billing', { skipDelays: true, timeoutMs: 30_000 });
    assert.equal(attempts.join(), '0,1,2');
    assert.equal(cluster.deadLetters('billing').length, 1);
    await Promise.all([producer.shutdown(), consumer.shutdown()]);
    await cluster.stop();
  },
};
