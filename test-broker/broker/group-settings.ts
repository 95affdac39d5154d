import { Permission, ResponseCode } from '../../packages/protocol/codes';
import { readFields } from '../../packages/protocol/fields';
import { Requests } from '../../packages/protocol/requests';
import { Refusal } from '../wire/peer';
import type { RequestHandler } from './broker';
import { success } from './replies';

export const groupSettings: RequestHandler = (broker, { code, ext }) => {
  if (!broker.isV5) throw new Refusal(ResponseCode.REQUEST_CODE_NOT_SUPPORTED, `RocketMQ 4.9 has no request ${code}.`);
  const { group } = readFields(Requests.groupSettings.fields, ext);
  return success({ ...broker.group(group), groupName: group });
};

export const allGroupSettings: RequestHandler = ({ groupConfigs, forbiddenTopics, isV5 }) => {
  const rows = [...groupConfigs].map(([groupName, config]) => [groupName, { ...config, groupName }] as const);
  const bitsOf = (topics: Set<string>): object =>
    Object.fromEntries([...topics].map((topic) => [topic, Permission.READ]));
  const forbiddenTable = Object.fromEntries([...forbiddenTopics].map(([group, topics]) => [group, bitsOf(topics)]));
  return success({ subscriptionGroupTable: Object.fromEntries(rows), ...(isV5 && { forbiddenTable }) });
};
