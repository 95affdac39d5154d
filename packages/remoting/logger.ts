import type pino from 'pino';
import { implementing, type Rule } from './options';

type LogMethod = (fields: object, message: string) => void;

/** What this package needs of a logger. A pino logger fits. */
export interface Logger {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}

let standardError: Logger | undefined;

function load(): Logger {
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- most programs never warn, so they never pay for loading pino
  const create = require('pino') as typeof pino;
  return create({ name: 'rocketmq-remoting', level: 'warn' }, process.stderr);
}

const defaultLogger: Logger = {
  debug: () => undefined,
  info: () => undefined,
  warn: (fields, message) => (standardError ??= load()).warn(fields, message),
  error: (fields, message) => (standardError ??= load()).error(fields, message),
};

/** The `logger` option: pino at `warn` on standard error unless the user gives one. */
export const loggerRule: Rule<Logger> = (value, name) =>
  value === undefined ? defaultLogger : implementing<Logger>('debug', 'info', 'warn', 'error')(value, name);
