import { createRequire } from 'node:module';
import path from 'node:path';
import { Readable, Writable } from 'node:stream';
import type * as Cli from '../../../packages/cli/main';
import { checksum, Meter, serve } from './meter';

// The command is not one of the package's entries. It runs in this process so that its CPU and memory are what is
// measured, though reading its output back counts against it.
const load = createRequire(__filename);
const { main } = load(path.join(path.dirname(load.resolve('rocketmq-remoting')), 'cli/main.js')) as typeof Cli;

serve(async ({ namesrvAddr, topics, count }) => {
  const meter = new Meter(count);
  const stdout = new Writable({
    write(chunk: Buffer, _encoding, done): void {
      // Each write is whole lines of ASCII, which end in "tag=TAG keys=KEY BODY".
      const text = chunk.toString('latin1');
      for (let at = 0; at < text.length;) {
        const tagAt = text.indexOf('=', at) + 1;
        const keyAt = text.indexOf('=', tagAt) + 1;
        const bodyAt = text.indexOf(' ', keyAt) + 1;
        at = text.indexOf('\n', bodyAt) + 1;
        const tag = text.slice(tagAt, keyAt - ' keys='.length);
        meter.add(checksum(chunk.subarray(bodyAt, at - 1), tag, text.slice(keyAt, bodyAt - 1)));
      }
      done();
    },
  });
  const io = {
    stdin: Readable.from([]),
    stdout,
    stderr: process.stderr,
    env: {},
    signal: new AbortController().signal,
  };
  const code = await main(['tail', ...topics, '--no-follow', '--namesrv', namesrvAddr], io);
  if (code !== 0 || !meter.finished) throw new Error(`tail exited with ${code} after ${meter.tally().count} messages.`);
  return meter.result();
});
