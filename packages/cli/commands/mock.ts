import { once } from 'node:events';
import type * as Testing from '../../../test-broker';
import { command, ExitCode, wholeNumber } from '../command';

export const mock = command({
  name: 'mock',
  args: '',
  summary: 'Run a mock cluster for local development.',
  details: 'It listens on 127.0.0.1, keeps messages in memory, and creates topics and groups on first use.',
  connects: false,
  flags: {
    port: { value: 'N', help: "the name server's port (default: 9876; 0 takes a free one)" },
    topic: {
      short: 't',
      value: 'NAME[:QUEUES]',
      multiple: true,
      help: 'create this topic, by default with 4 queues; may be repeated',
    },
    brokers: { value: 'N', help: 'how many brokers (default: 1)' },
    release: { value: 'VERSION', help: 'the RocketMQ to act as: 5.5.1 (default) or 4.9.7' },
  },
  examples: ['$0 mock', '$0 mock --topic orders:8 --topic users --release 4.9'],
  async run({ flags, json, out, signal }) {
    const topics = (flags.topic ?? [])
      .flatMap((list) => list.split(','))
      .map((word) => {
        const [name = '', queues] = word.trim().split(/[:=](.*)/);
        return [name, wholeNumber(queues, `The queues of --topic ${name}`, 1) ?? 4] as const;
      });
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- the other commands start sooner without it
    const { MockCluster } = require('../../../test-broker') as typeof Testing;
    const cluster = await MockCluster.start({
      port: wholeNumber(flags.port, '--port', 0, 65_535) ?? 9876,
      brokers: wholeNumber(flags.brokers, '--brokers', 1),
      version: flags.release,
      topics: Object.fromEntries(topics),
    });
    const { namesrvAddr } = cluster;
    await (json ? out.json({ namesrvAddr }) : out.lines([`NAMESRV_ADDR=${namesrvAddr}`]));
    out.note('The mock cluster is running. Ctrl-C stops it, and its messages are gone.');
    if (!signal.aborted) await once(signal, 'abort');
    await cluster.stop();
    return ExitCode.OK;
  },
});
