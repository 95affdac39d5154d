import { AccessDeniedError } from '../../client/errors';
import { isRetryTopic } from '../../protocol/names';
import { fanOut } from '../../support/fan-out';
import { isOutage, quote, RocketMQError, TlsError } from '../../support/errors';
import { type AdminContext, listMasters, masterNames } from '../admin-context';
import { type GroupView, viewGroup } from '../group-view';
import { measureLag, type QueueLag } from '../lag';
import { count, type Finding, note, problem, listNames } from './finding';
import { checkMembers, checkOwners } from './member-checks';
import { checkPoppers, checkPops } from './pop-checks';
import { checkOffsets, checkProgress } from './progress-checks';
import { checkAccess, checkDeadLetters, checkFilter } from './queue-checks';
import { checkSettings } from './setting-checks';

/** The findings about settings that make a broker refuse the group's pulls. */
const BLOCKING = ['ACCESS_DENIED', 'SELECTOR_REFUSED', 'GROUP_NOT_FOUND'];

/** Looks for every reason why a group might not get its messages. It changes nothing. */
export async function diagnose(
  context: AdminContext,
  group: string,
  topic: string | undefined,
  observeMs: number,
): Promise<Finding[]> {
  const findings: Finding[] = [];
  /** An error in one step becomes a finding, and the other steps continue. */
  const orEmpty = <T>(step: Promise<T[]>): Promise<T[]> =>
    step.catch((error: unknown) => {
      context.signal.throwIfAborted();
      const isExplained = findings.some(
        (it) => it.setting !== undefined && it.severity === 'problem' && it.code === (error as RocketMQError).code,
      );
      if (!isExplained) findings.push(explain(error));
      return [];
    });
  const check = async (step: Promise<Finding[]>): Promise<void> => void findings.push(...(await orEmpty(step)));

  const examine = async (): Promise<Finding[]> => {
    const reachable = await findReachable(context, group, findings);
    if (reachable.length === 0) return [];
    const view = await viewGroup(context, group, reachable).catch(async (error: unknown) => {
      // A consumer's own account may not look at its group, and still shows whether it may consume.
      if (error instanceof AccessDeniedError && topic) await check(checkAccess(context, group, topic, reachable));
      throw error;
    });
    findings.push(...checkMembers(view, topic));
    const stored = await orEmpty(fanOut(reachable, (name) => context.instance.groups.progress(name, group)));
    const used = [...view.subscriptions, ...(view.members.length > 0 ? [] : stored.flat().map((it) => it.queue))];
    const topics =
      topic === undefined ? [...new Set(used.map((it) => it.topic))].filter((it) => !isRetryTopic(it)) : [topic];
    await check(checkSettings(context, view, topics));
    await check(checkMasters(context, topics));
    const isBlockedBySetting = findings.some(
      (it) => it.setting !== undefined && it.severity === 'problem' && BLOCKING.includes(it.code),
    );
    const lags = await orEmpty(measureLag(context, view, topic));
    const known = view.members.length > 0 || stored.flat().length > 0;
    // When a setting stops every pull, the checks below would only report its effects, and blame something else.
    for (const name of isBlockedBySetting ? [] : topics) {
      await check(checkAccess(context, group, name, reachable, known));
      await check(checkFilter(context, view, name));
    }
    const popped = lags.filter((row) => row.held !== undefined);
    const pulled = lags.filter((row) => row.held === undefined);
    findings.push(...checkOwners(view, pulled), ...checkPoppers(view, popped), ...checkOffsets(lags));
    if (!isBlockedBySetting) {
      await check(checkProgress(context, view, pulled, observeMs));
      await check(checkPops(context, view, popped, observeMs));
    }
    await check(checkDeadLetters(context, view));
    return summarise(view, lags);
  };
  await check(examine());
  const distinct = [...new Map(findings.map((finding) => [finding.message, finding])).values()];
  return distinct.sort((a, b) => Number(a.severity === 'note') - Number(b.severity === 'note'));
}

function explain(error: unknown): Finding {
  if (!(error instanceof RocketMQError)) throw error;
  const preface =
    error instanceof AccessDeniedError ? "A check could not be made; it needs an operator's rights. " : '';
  return problem(error.code, preface + error.message);
}

/** The masters that answer, even with a refusal. Each of the others is added to `findings`. */
async function findReachable(context: AdminContext, group: string, findings: Finding[]): Promise<string[]> {
  const { groups, routes } = context.instance;
  const names = await fanOut(await listMasters(context), async ({ brokerName }) => {
    try {
      await groups.connections(brokerName, group);
      return [brokerName];
    } catch (error) {
      if (isOutage(error) || error instanceof TlsError) {
        const what = `The broker ${quote(brokerName)} advertises ${quote(routes.master(brokerName))}, which cannot be reached from here.`;
        const advice =
          'Clients connect to that address whatever namesrvAddr is. If the broker is up, set its brokerIP1 to one they can reach.';
        findings.push(problem('BROKER_UNREACHABLE', `${what} ${advice} ${error.message}`));
        return [];
      }
      return [brokerName];
    }
  });
  return names.flat();
}

/** The brokers that have one of the topics, and only slaves to serve it. */
async function checkMasters(context: AdminContext, topics: readonly string[]): Promise<Finding[]> {
  const masters = await masterNames(context);
  const routes = await fanOut(topics, (topic) => context.instance.routes.refresh(topic));
  const names = new Set(routes.flatMap((route) => route?.brokerNames ?? []).filter((name) => !masters.includes(name)));
  const effect =
    'Its queues get no new messages or commits, and a 5.x slave serves pulls only with slaveReadEnable=true. Start the master.';
  return [...names].map((name) => problem('NO_MASTER', `The broker ${quote(name)} has no master. ${effect}`));
}

function summarise({ members }: GroupView, lags: readonly QueueLag[]): Finding[] {
  if (lags.length === 0) return [];
  if (lags.every((row) => row.brokerOffset === 0)) {
    const topics = listNames([...new Set(lags.map((row) => row.topic))]);
    return [note('TOPIC_EMPTY', `Nothing has been sent to ${topics}. Check the producer's topic and namespace.`)];
  }
  const lag = lags.reduce((sum, row) => sum + row.lag, 0);
  return [
    note(
      'SUMMARY',
      `${count(members.length, 'member')}, ${count(lags.length, 'queue')}, ${count(lag, 'message')} waiting.`,
    ),
  ];
}
