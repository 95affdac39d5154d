import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import path from 'node:path';
import { defaultVersion, QUICK_START } from '../java';
import { Sandbox } from '../process/sandbox';
import { compile, parseVersion, resolveJars, rocketMQArtifacts, type Version } from '../java/toolchain';
import { runMqadmin, setUpHome } from './jvm';
import { reservePorts } from './ports';
import { isRegistered } from './probe';
import { type Certificates, type Credentials, setUpAcl, setUpTls, type Subscriber, writeProperties } from './security';
import { Server } from './server';

/** What to start. */
export interface ClusterOptions {
  /** Default: ROCKETMQ_CLUSTER, else the newest. */
  readonly version?: Version;
  /** How many masters: broker-a, broker-b and so on. Default 1. */
  readonly brokers?: number;
  /** Give each master a readable, synchronous slave: broker-a-slave and so on. After a restart they link in 5 s. */
  readonly slave?: boolean;
  /** Require credentials. There is always an administrator; `subscribers` adds accounts that may only consume. */
  readonly acl?: boolean | { readonly subscribers: readonly Subscriber[] };
  /** Refuse plain connections, and with 'mutual' also clients without a certificate. */
  readonly tls?: 'server' | 'mutual';
  /** Also start the 5.x proxy. */
  readonly proxy?: boolean;
  /** Broker settings, which win over ours. */
  readonly brokerConfig?: Readonly<Record<string, string>>;
  /** Run brokers and proxy for speed, not for a quick start: full JIT, a large heap and store files of the usual size. */
  readonly fullSpeed?: boolean;
}

/** One broker process. */
export interface Broker {
  /** What `stopBroker` and `startBroker` take. */
  readonly name: string;
  /** Its name in routes, which a slave shares with its master. */
  readonly brokerName: string;
  /** 0 for a master. */
  readonly brokerId: number;
  readonly address: string;
  readonly storePath: string;
}

/** A running Apache RocketMQ cluster, named DefaultCluster, whose 18 delay levels are 1 s each. */
export interface RealCluster extends AsyncDisposable {
  readonly version: Version;
  readonly namesrvAddr: string;
  /** With `proxy`: what clients use as their name server in order to go through it. */
  readonly proxyAddr: string | undefined;
  readonly brokers: readonly Broker[];
  /** With `acl`: the administrator's. */
  readonly credentials: Credentials | undefined;
  /** With `tls`. */
  readonly certificates: Certificates | undefined;
  /** The temporary folder with settings, stores, each server's `<name>.log` and the files that mqadmin writes. */
  readonly folder: string;
  /** The default, SIGTERM, saves everything and takes about 10 s. SIGKILL is a crash. */
  stopBroker(name: string, signal?: NodeJS.Signals): Promise<void>;
  /** Starts it on its old port and store, and waits until the name server, if running, lists it. */
  startBroker(name: string): Promise<void>;
  /** The default signal is SIGKILL, as a name server has nothing to save. */
  stopNameServer(signal?: NodeJS.Signals): Promise<void>;
  /** Starts it on its old port, and waits until it lists every running broker. */
  startNameServer(): Promise<void>;
  /** Runs mqadmin as the administrator, with `-n` added, and gives its output. */
  mqadmin(args: readonly string[]): Promise<string>;
  /** Kills every server and removes the folder. */
  stop(): Promise<void>;
}

/** Name server, proxy and the proxy's gRPC port. */
const SHARED_PORTS = 3;
/** A broker listens on its port, on that less 2 and on that plus 1. */
const PORTS_PER_BROKER = 4;
const MAX_MASTERS = 7;
const HOST = '127.0.0.1';

/** The proxy drops a reply when 64 KiB are waiting to be written, and the Java client then waits for it for 30 s. */
const PROXY_KEEPS_REPLIES = ['low', 'high'].map(
  (mark) => `-Dcom.rocketmq.remoting.write.buffer.${mark}.water.mark=${64 << 20}`,
);

const SMALL_STORE = {
  mappedFileSizeCommitLog: 8 << 20,
  mappedFileSizeConsumeQueue: 200_000,
  maxHashSlotNum: 1000,
  maxIndexNum: 100_000,
};

/** Starts a real cluster on free loopback ports. Nothing of it outlives this process, however that ends. */
export async function startCluster(options: ClusterOptions = {}): Promise<RealCluster> {
  const version = parseVersion(options.version ?? defaultVersion());
  const masters = options.brokers ?? 1;
  if (!Number.isInteger(masters) || masters < 1 || masters > MAX_MASTERS) {
    throw new Error(`brokers must be a whole number from 1 to ${MAX_MASTERS}.`);
  }
  if (options.proxy && version === '4.9.7') throw new Error('RocketMQ 4.9.7 has no proxy. Use 5.5.1.');
  const ports = await reservePorts(SHARED_PORTS + masters * 2 * PORTS_PER_BROKER);
  const sandbox = new Sandbox();
  const stop = (): Promise<void> => sandbox.close().finally(() => ports.release());
  try {
    const cluster = await boot(sandbox, ports.first, { ...options, version, brokers: masters });
    return { ...cluster, stop, [Symbol.asyncDispose]: stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** Runs mqadmin on a cluster without ACL or TLS that another process started, such as that of `npm run test:real`. */
export async function mqadmin(
  namesrvAddr: string,
  args: readonly string[],
  version = defaultVersion(),
): Promise<string> {
  const sandbox = new Sandbox();
  try {
    return await runMqadmin(sandbox, { version, namesrvAddr, jvmFlags: await setUpHome(sandbox, version) }, args);
  } finally {
    await sandbox.close();
  }
}

async function boot(
  sandbox: Sandbox,
  namesrvPort: number,
  options: ClusterOptions & { version: Version; brokers: number },
): Promise<Omit<RealCluster, 'stop' | typeof Symbol.asyncDispose>> {
  const { version } = options;
  const { folder } = sandbox;
  const namesrvAddr = `${HOST}:${namesrvPort}`;
  const homeFlags = await setUpHome(sandbox, version);
  const classPath = await compile('BrokerLauncher', await resolveJars(rocketMQArtifacts(version)));
  const certificates = options.tls && (await setUpTls(folder, options.tls));
  const credentials = options.acl
    ? { accessKey: 'administrator', secretKey: randomBytes(12).toString('hex') }
    : undefined;
  const subscribers = typeof options.acl === 'object' ? options.acl.subscribers : [];
  const acl = credentials && (await setUpAcl(folder, version, credentials, subscribers));
  const jvmFlags = [...homeFlags, ...(certificates?.jvmFlags ?? []), `-Drocketmq.namesrv.addr=${namesrvAddr}`];
  const quick = [...QUICK_START, '-Xms128m', '-Xmx512m'];
  const tuning = options.fullSpeed ? ['-Xms2g', '-Xmx2g', '-XX:+UseParallelGC', '-XX:-UsePerfData'] : quick;
  const javaServer = (name: string, banner: string, args: string[]): Server =>
    new Server(sandbox, name, { command: 'java', args: [...jvmFlags, ...args], banner });

  await writeProperties(path.join(folder, 'namesrv.conf'), { listenPort: namesrvPort, bindAddress: HOST });
  const nameServer = javaServer('namesrv', 'boot success', [
    ...[...quick, '-cp', classPath],
    ...['org.apache.rocketmq.namesrv.NamesrvStartup', '-c', 'namesrv.conf'],
  ]);

  const members: { broker: Broker; server: Server }[] = [];
  for (let master = 0; master < options.brokers; master++) {
    for (const brokerId of options.slave ? [0, 1] : [0]) {
      const brokerName = `broker-${String.fromCharCode(97 + master)}`;
      const name = brokerId === 0 ? brokerName : `${brokerName}-slave`;
      const listenPort = namesrvPort + SHARED_PORTS + members.length * PORTS_PER_BROKER + 2;
      const storePath = path.join(folder, name);
      await writeProperties(`${storePath}.conf`, {
        ...{ brokerName, brokerId, namesrvAddr, listenPort, brokerIP1: HOST, brokerIP2: HOST, bindAddress: HOST },
        storePathRootDir: storePath,
        enablePropertyFilter: true,
        traceTopicEnable: true,
        diskMaxUsedSpaceRatio: 95,
        messageDelayLevel: Array(18).fill('1s').join(' '),
        // By default a send that queued for 200 ms is refused, which a cold broker on a busy machine often does.
        waitTimeMillsInSendQueue: 5000,
        // Each flush compares the whole 38 MB timer wheel, which by default keeps an idle 5.x broker busy.
        timerFlushIntervalMs: 600_000,
        ...(!options.fullSpeed && SMALL_STORE),
        ...(options.slave && { slaveReadEnable: true, brokerRole: brokerId === 0 ? 'SYNC_MASTER' : 'SLAVE' }),
        // A slave is sent nothing until its first report, by default after 5 s.
        haSendHeartbeatInterval: 200,
        ...acl?.brokerConfig,
        ...options.brokerConfig,
      });
      const address = `${options.brokerConfig?.brokerIP1 ?? HOST}:${listenPort}`;
      members.push({
        broker: { name, brokerName, brokerId, address, storePath },
        server: javaServer(name, 'boot success', [...tuning, '-cp', classPath, 'BrokerLauncher', '-c', `${name}.conf`]),
      });
    }
  }

  const member = (name: string): (typeof members)[number] => {
    const found = members.find(({ broker }) => broker.name === name);
    if (!found)
      throw new Error(`No broker "${name}". There are: ${members.map(({ broker }) => broker.name).join(', ')}.`);
    return found;
  };
  /** Masters come before their slaves, which learn their master's address by registering. */
  const register = async (wanted: typeof members): Promise<void> => {
    for (const { broker, server } of wanted) {
      if (broker.brokerId !== 0) server.tell('register');
      await server.waitUntil('register', async () => {
        if (await isRegistered(namesrvPort, broker.address, certificates)) return true;
        server.tell('register');
        return false;
      });
    }
  };
  const admin = (args: readonly string[]): Promise<string> =>
    runMqadmin(sandbox, { version, namesrvAddr, jvmFlags }, args);

  await Promise.all([nameServer.start(), ...members.map(({ server }) => server.start())]);
  await register(members);
  for (const { server } of members.filter(({ broker }) => options.slave && broker.brokerId === 0)) {
    await server.waitUntil('link with its slave', () => {
      server.tell('register');
      return server.output.includes('slave linked');
    });
  }
  for (const command of acl?.commands ?? []) await admin(command);

  if (options.proxy) {
    const config = {
      rocketMQClusterName: 'DefaultCluster',
      remotingListenPort: namesrvPort + 1,
      grpcServerPort: namesrvPort + 2,
      remotingAccessAddr: HOST,
      localServeAddr: HOST,
    };
    await writeFile(path.join(folder, 'proxy.json'), JSON.stringify(config));
    await javaServer('proxy', 'startup successfully', [
      ...(options.fullSpeed ? PROXY_KEEPS_REPLIES : []),
      ...[...tuning, '-cp', await resolveJars([`org.apache.rocketmq:rocketmq-proxy:${version}`])],
      ...['org.apache.rocketmq.proxy.ProxyStartup', '-pm', 'cluster', '-n', namesrvAddr, '-pc', 'proxy.json'],
    ]).start();
  }

  return {
    version,
    namesrvAddr,
    proxyAddr: options.proxy ? `${HOST}:${namesrvPort + 1}` : undefined,
    brokers: members.map(({ broker }) => broker),
    credentials,
    certificates,
    folder,
    stopBroker: async (name, signal = 'SIGTERM') => member(name).server.stop(signal),
    async startBroker(name) {
      await member(name).server.start();
      if (nameServer.running) await register([member(name)]);
    },
    stopNameServer: (signal = 'SIGKILL') => nameServer.stop(signal),
    async startNameServer() {
      await nameServer.start();
      await register(members.filter(({ server }) => server.running));
    },
    mqadmin: admin,
  };
}
