#!/usr/bin/env node
import { main } from './main';

const interrupted = new AbortController();
// Once: a second signal ends the process the usual way.
for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => interrupted.abort());

const { stdin, stdout, stderr, env } = process;
void main(process.argv.slice(2), { stdin, stdout, stderr, env, signal: interrupted.signal }).then((code) => {
  process.exitCode = code;
});
