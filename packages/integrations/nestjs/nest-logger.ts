import { inspect } from 'node:util';
import { Logger as NestLogger } from '@nestjs/common';
import type { Logger } from '../../support/logger';

/** Writes to the application's logger, under the context `RocketMQ`. */
export function nestLogger(): Logger {
  const logger = new NestLogger('RocketMQ');
  const writeAt = (level: 'debug' | 'log' | 'warn' | 'error') => (fields: object, message: string) => {
    // Nest's loggers print a second argument as another line, or take it for a stack.
    const details =
      Object.keys(fields).length > 0 ? ` ${inspect(fields, { breakLength: Infinity, compact: true })}` : '';
    logger[level](message + details);
  };
  return { debug: writeAt('debug'), info: writeAt('log'), warn: writeAt('warn'), error: writeAt('error') };
}
