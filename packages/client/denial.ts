import { ResponseCode } from '../protocol/codes';
import type { Command } from '../remoting/command';

/**
 * The reasons for which ACL 2.0 denies a request. "Authentication failed" and "Authorization failed" are left out:
 * a proxy says those when it cannot reach a broker to look the user up, which is temporary.
 */
const ACL_REASONS = [
  /^username cannot be null\.$/,
  /^check signature failed\.$/,
  /^User:.* (is not found|not found|is disabled)\.$/s,
  /^User:.* has no permission to access /s,
  /^authorization context is empty\.$/,
];

/** A proxy answers an ACL denial with SYSTEM_ERROR. This gives it the code that a broker would, NO_PERMISSION. */
export function withDenialCode(reply: Command): Command {
  const isDenied =
    reply.code === ResponseCode.SYSTEM_ERROR && ACL_REASONS.some((text) => text.test(reply.remark ?? ''));
  return isDenied ? { ...reply, code: ResponseCode.NO_PERMISSION } : reply;
}

/** ACL 2.0 and topic permissions answer NO_PERMISSION; ACL 1.0 answers with an exception's text. */
export function isDenial({ code, remark = '' }: Command): boolean {
  return code === ResponseCode.NO_PERMISSION || (code === ResponseCode.SYSTEM_ERROR && remark.includes('AclException'));
}
