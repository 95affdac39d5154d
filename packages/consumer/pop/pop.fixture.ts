import { until } from '../../../scripts/scenario';
import { stage } from '../push/push.fixture';

/** A test that needs POP, which 4.9 does not have. Such tests mostly wait for the broker, so they run side by side. */
export const popTest = (cluster) => (cluster.version === '5.5.1' ? test.concurrent : test.skip);

/** As `stage`, with members that pop. */
export async function popStage(cluster, messages = [], topicOptions = { queues: 1 }) {
  const staged = await stage(cluster, messages, topicOptions);
  const start = (listener, options = {}) => staged.start(listener, { consumeMode: 'POP', ...options });
  const dead = (count) =>
    until(async () => {
      const letters = await cluster.deadLetters(staged.group);
      return letters.length >= count && letters;
    }, `${count} dead letters`);
  /** What the brokers have brought back so far. */
  const returned = async () => (await cluster.messages(`%RETRY%${staged.group}_${staged.topic}`)).map(bodyOf);
  /**
   * Resolves once every message that was hidden for this long before the call is back, unless it was acknowledged. It
   * leaves one message of another group to expire in each of a broker's eight revive queues.
   */
  const outlast = async (invisibleTime) => {
    const topic = await cluster.createTopic({ queues: 1 });
    const consumerGroup = cluster.newGroup();
    await cluster.publish(topic, Array(8).fill('clock'));
    const fields = {
      consumerGroup,
      topic,
      queueId: 0,
      maxMsgNums: 1,
      invisibleTime,
      pollTime: 0,
      bornTime: 0,
      initMode: 0,
    };
    // A pop is empty until the broker has indexed the message.
    for (let pops = 0; pops < 8; pops++) await until(() => cluster.call('broker-a', 200050, fields), 'a pop');
    await until(async () => (await cluster.messages(`%RETRY%${consumerGroup}_${topic}`)).length === 8, 'the expiry');
  };
  return { ...staged, start, startPull: staged.start, dead, returned, outlast };
}

export const bodyOf = ({ body }) => String(body);
export const seenBy = (...consumers) => consumers.flatMap((consumer) => consumer.bodies());
export const codesOf = ({ events }) => events.fault.map(({ code }) => code);
