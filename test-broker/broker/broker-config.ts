/** The settings of one broker that an operator can read, and change while it runs. */
import { parseBrokerConfig } from '../../packages/protocol/admin-requests';
import { Permission, ResponseCode } from '../../packages/protocol/codes';
import { readFields } from '../../packages/protocol/fields';
import { quote } from '../../packages/support/errors';
import type { Settings } from '../options';
import { OperatorRequests } from '../requests';
import { Refusal } from '../wire/peer';
import type { RequestHandler } from './broker';
import { notModelled, success } from './replies';

/** Each of these has its real effect. A change to any other is refused, so that the mock never hides one. */
export function initialConfig({ enablePropertyFilter, autoCreateSubscriptionGroup }: Settings): Map<string, string> {
  const settings = {
    brokerPermission: Permission.READ | Permission.WRITE,
    enablePropertyFilter,
    autoCreateSubscriptionGroup,
    notifyConsumerIdsChangedEnable: true,
    messageIndexEnable: true,
    maxMsgsNumBatch: 64,
  };
  return new Map(Object.entries(settings).map(([name, value]) => [name, String(value)]));
}

/** The settings that the mock has, as Java writes properties. A real broker has only whole seconds in its delay levels. */
export const brokerConfig: RequestHandler = ({ settings, config, isV5 }) => {
  const values = {
    ...Object.fromEntries(config),
    messageDelayLevel: settings.delayLevelsMs.map((ms) => `${ms / 1000}s`).join(' '),
    transactionTimeOut: settings.transactionTimeOutMs,
    transactionCheckInterval: settings.transactionCheckIntervalMs,
    transactionCheckMax: settings.transactionCheckMax,
    ...(isV5 && { recallMessageEnable: settings.recallMessageEnable }),
  };
  const lines = Object.entries(values).map(([name, value]) => `${name}=${String(value)}\n`);
  return { code: ResponseCode.SUCCESS, body: Buffer.from(lines.join('')) };
};

export const updateBrokerConfig: RequestHandler = ({ config }, { body }) => {
  const changes = parseBrokerConfig(body);
  for (const name of changes.keys()) if (!config.has(name)) throw notModelled(`the broker setting ${quote(name)}`);
  for (const [name, value] of changes) config.set(name, value);
  return success();
};

/** Forbids or allows one group to read one topic. */
export const forbidGroup: RequestHandler = ({ isV5, forbiddenTopics }, { code, ext }) => {
  if (!isV5) throw new Refusal(ResponseCode.REQUEST_CODE_NOT_SUPPORTED, `RocketMQ 4.9 has no request ${code}.`);
  const { group, topic, readable } = readFields(OperatorRequests.forbidGroup.fields, ext);
  const topics = forbiddenTopics.get(group) ?? new Set<string>();
  forbiddenTopics.set(group, topics);
  if (readable === true) topics.delete(topic);
  if (readable === false) topics.add(topic);
  return success({ group, topic, readable: !topics.has(topic) });
};
