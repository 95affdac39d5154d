import { ResponseCode } from '../../packages/protocol/codes';
import type { RequestHandler } from './broker';

/** The settings that the mock has, as Java writes properties. A real broker has only whole seconds in its delay levels. */
export const brokerConfig: RequestHandler = ({ settings, isV5 }) => {
  const values = {
    messageDelayLevel: settings.delayLevelsMs.map((ms) => `${ms / 1000}s`).join(' '),
    transactionTimeOut: settings.transactionTimeOutMs,
    transactionCheckInterval: settings.transactionCheckIntervalMs,
    transactionCheckMax: settings.transactionCheckMax,
    ...(isV5 && { recallMessageEnable: settings.recallMessageEnable }),
  };
  const lines = Object.entries(values).map(([name, value]) => `${name}=${String(value)}\n`);
  return { code: ResponseCode.SUCCESS, body: Buffer.from(lines.join('')) };
};
