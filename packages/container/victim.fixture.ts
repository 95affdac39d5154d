// A container in a process of its own, which prints each body before that is acknowledged.
// Given a count, it is killed when it has printed so many, with other calls still running.
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import pino from 'pino';
import { rocketMQSource, SimpleMessageListenerContainer, textConverter } from '.';
import { amqpSource } from './amqp';

const options = JSON.parse(process.argv[2]);
let untilKill = Number(process.argv[3]);
const container = new SimpleMessageListenerContainer({
  source: options.url ? amqpSource(options) : rocketMQSource(options),
  converter: textConverter(),
  concurrentConsumers: 4,
  logger: pino({ level: 'error' }, process.stderr),
  listener: async ({ payload }) => {
    await sleep(Number(payload) % 7);
    writeSync(1, `${payload}\n`);
    if (--untilKill === 0) process.kill(process.pid, 'SIGKILL');
  },
});
process.stdin.on('end', () => container.stop()).resume();
void container.start();
