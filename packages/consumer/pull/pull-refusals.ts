import { isRefusal } from '../../client/errors';
import { ResponseCode } from '../../protocol/codes';

/** The broker does not have the group's present subscription. A heartbeat normally fixes that. */
export function isUnknownSubscription(error: unknown): boolean {
  return isRefusal(
    error,
    ResponseCode.SUBSCRIPTION_NOT_EXIST,
    ResponseCode.SUBSCRIPTION_NOT_LATEST,
    ResponseCode.FILTER_DATA_NOT_EXIST,
    ResponseCode.FILTER_DATA_NOT_LATEST,
  );
}

/** The broker asks for fewer pulls. A master that has become a slave says the same, for as long as it is asked. */
export function isBusy(error: unknown): boolean {
  return isRefusal(error, ResponseCode.SYSTEM_BUSY, ResponseCode.FLOW_CONTROL);
}

/** The group has read as much from the broker's disk as `coldDataFlowControlEnable` allows for the moment. */
export function isColdDataRefusal(error: unknown): boolean {
  return isRefusal(error, ResponseCode.SYSTEM_BUSY) && error.message.includes('reading cold data');
}

/** Whether a pull was refused in a way that is part of normal work, unless it lasts. */
export function isTemporaryRefusal(error: unknown): boolean {
  return isBusy(error) || isUnknownSubscription(error);
}
