import type { Failover } from './failover';

/** Lines of a broker's or name server's settings file. */
export type Settings = Record<string, string | number | boolean>;

/** What every broker here has in place of RocketMQ's defaults. */
export const TEST_SETTINGS: Settings = {
  enablePropertyFilter: true,
  traceTopicEnable: true,
  diskMaxUsedSpaceRatio: 95,
  messageDelayLevel: Array(18).fill('1s').join(' '),
  // By default a send that queued for 200 ms is refused, which a cold broker on a busy machine often does.
  waitTimeMillsInSendQueue: 5000,
  // Each flush compares the whole 38 MB timer wheel, which by default keeps an idle 5.x broker busy.
  timerFlushIntervalMs: 600_000,
  // An open transaction is checked after about a second, and not after half a minute or more.
  transactionTimeOut: 1000,
  transactionCheckInterval: 500,
  transactionCheckMax: 60,
  // By default 5.x records outcomes up to 3 s late, and with the times above would check finished transactions.
  transactionOpBatchInterval: 50,
  recallMessageEnable: true,
  // A slave is sent nothing until its first report, by default after 5 s.
  haSendHeartbeatInterval: 200,
};

/** Small files, for a quick start. */
export const SMALL_STORE: Settings = {
  mappedFileSizeCommitLog: 8 << 20,
  mappedFileSizeConsumeQueue: 200_000,
  maxHashSlotNum: 1000,
  maxIndexNum: 100_000,
};

/** For a master with a static slave, and for that slave. */
export function pairSettings(isMaster: boolean): Settings {
  return { slaveReadEnable: true, brokerRole: isMaster ? 'SYNC_MASTER' : 'SLAVE' };
}

/** For every replica of a broker that fails over. */
export const FAILOVER_SETTINGS: Record<Failover, Settings> = {
  controller: {
    enableControllerMode: true,
    brokerRole: 'SLAVE',
    // Without this, a new master may lack messages that the old one acknowledged.
    allAckInSyncStateSet: true,
  },
  dledger: { enableDLegerCommitLog: true, timerWheelEnable: false },
};
