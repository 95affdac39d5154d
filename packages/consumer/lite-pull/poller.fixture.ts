// A lite pull consumer in a process of its own, which signals itself at the worst moment. It prints finished work.
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { DefaultLitePullConsumer } from '../..';

const { mode, topic, options } = JSON.parse(process.argv[2]);
const consumer = new DefaultLitePullConsumer(options);
const poll = () => consumer.poll({ minMessages: 10, timeoutMs: 30_000 });

const modes = {
  async 'kill after commit'() {
    await poll();
    await consumer.commit();
    process.kill(process.pid, 'SIGKILL');
  },
  async 'kill during work'() {
    await poll();
    await poll();
    while (consumer.status().queues[0].committedOffset < 10) await sleep(20);
    await sleep(300);
    process.kill(process.pid, 'SIGKILL');
  },
  async 'terminate during work'() {
    process.once('SIGTERM', async () => {
      await sleep(1);
      await consumer.shutdown();
      process.exit(0);
    });
    await poll();
    await poll();
    process.kill(process.pid, 'SIGTERM');
  },
  async 'terminate a loop'() {
    process.once('SIGTERM', async () => {
      await sleep(1);
      await consumer.shutdown();
      process.exit(0);
    });
    for await (const message of consumer) {
      if (message.queueOffset === 3) {
        process.kill(process.pid, 'SIGTERM');
        while (consumer.status().state === 'RUNNING') await sleep(5);
      }
      writeSync(1, await sleep(30, `${message.body} `));
      consumer.ack(message);
    }
  },
};

consumer.subscribe(topic);
void consumer.start().then(modes[mode]);
