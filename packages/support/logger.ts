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

/** The `logger` option: pino at `warn` on standard error unless the user gives one. What it gives never throws. */
export const loggerRule: Rule<Logger> = (value, name) => {
  const given =
    value === undefined ? defaultLogger : implementing<Logger>('debug', 'info', 'warn', 'error')(value, name);
  // A logger that throws must not leave a message unsettled, or crash the process from the background.
  const guard = (level: keyof Logger) => (fields: object, message: string) => {
    try {
      given[level](fields, message);
    } catch {
      // The logger's own failure cannot be logged.
    }
  };
  return { debug: guard('debug'), info: guard('info'), warn: guard('warn'), error: guard('error') };
};
