// A container in a process of its own, for tests that kill it. It prints each body before that is acknowledged.
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import pino from 'pino';
import { rocketMQSource, SimpleMessageListenerContainer, textConverter } from '.';
import { amqpSource } from './amqp';

const options = JSON.parse(process.argv[2]);
const container = new SimpleMessageListenerContainer({
  source: options.url ? amqpSource(options) : rocketMQSource(options),
  converter: textConverter(),
  concurrentConsumers: 4,
  logger: pino({ level: 'error' }, process.stderr),
  listener: async ({ payload }) => {
    await sleep(Number(payload) % 7);
    writeSync(1, `${payload}\n`);
  },
});
process.stdin.on('end', () => container.stop()).resume();
void container.start();
