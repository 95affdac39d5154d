import { randomBytes } from 'node:crypto';
import path from 'node:path';
import { defaultVersion, QUICK_START } from '../java';
import { Sandbox } from '../process/sandbox';
import { compile, parseVersion, resolveJars, rocketMQArtifacts, type Version } from '../java/toolchain';
import { type Broker, BrokerSet, type Member } from './broker-set';
import { pairSettings, SMALL_STORE, TEST_SETTINGS } from './broker-settings';
import { controllerElection, dledgerElection, type Failover } from './failover';
import { runMqadmin, setUpHome } from './jvm';
import { reservePorts } from './ports';
import { prepareProxy } from './proxy';
import {
  aclSettings,
  type Certificates,
  type Credentials,
  setUpAcl,
  setUpTls,
  type Subscriber,
  writeProperties,
} from './security';
import { Server } from './server';

/** What to start. */
export interface ClusterOptions {
  /** Default: ROCKETMQ_CLUSTER, else the newest. */
  readonly version?: Version;
  /** How many masters: broker-a, broker-b and so on. Default 1. */
  readonly brokers?: number;
  /** Give each master a readable, synchronous slave: broker-a-slave and so on. After a restart they link in 5 s. */
  readonly slave?: boolean;
  /**
   * Make each broker a set of replicas that choose a new master by themselves: broker-a-1, broker-a-2 and, with
   * DLedger, broker-a-3. The controller runs in the name server's process, and needs 5.x.
   */
  readonly failover?: Failover;
  /** With `failover`: the brokers that get replicas. Default: all. */
  readonly replicated?: readonly string[];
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
  /** The name of the process that is the master of `brokerName`. During a failover this waits for the next one. */
  masterOf(brokerName: string): Promise<string>;
  /** With `failover`: a planned switch. Gives the new master's name, once the name server lists it. */
  switchMaster(brokerName: string): Promise<string>;
  /** Makes the slaves of `brokerName` copy topics, groups and offsets now. It does not wait for the copy. */
  copyToSlaves(brokerName: string): Promise<void>;
  /** Sends SIGSTOP to a broker or to `namesrv`. */
  freeze(name: string): void;
  /** Sends SIGCONT. */
  thaw(name: string): void;
  /** The default signal is SIGKILL, as a name server has nothing to save. */
  stopNameServer(signal?: NodeJS.Signals): Promise<void>;
  /** Starts it on its old port, and waits until it lists every running broker. */
  startNameServer(): Promise<void>;
  /** Runs mqadmin as the administrator, with `-n` added, and gives its output. */
  mqadmin(args: readonly string[]): Promise<string>;
  /** Kills every server and removes the folder. */
  stop(): Promise<void>;
}

/** Name server, proxy, the proxy's gRPC port and the controller. */
const SHARED_PORTS = 4;
/** A broker listens on its port, on that less 2 and on that plus 1. DLedger takes that less 1. */
const PORTS_PER_BROKER = 4;
const MAX_PROCESSES = 14;
const HOST = '127.0.0.1';

/** Starts a real cluster on free loopback ports. Nothing of it outlives this process, however that ends. */
export async function startCluster(options: ClusterOptions = {}): Promise<RealCluster> {
  const version = parseVersion(options.version ?? defaultVersion());
  const masters = options.brokers ?? 1;
  const replicas = options.failover === 'dledger' ? dledgerElection.replicas : 2;
  const maxMasters = Math.floor(MAX_PROCESSES / replicas);
  if (!Number.isInteger(masters) || masters < 1 || masters > maxMasters) {
    throw new Error(`brokers must be a whole number from 1 to ${maxMasters}.`);
  }
  if (options.failover && options.slave) throw new Error('Choose slave or failover: failover has its own slaves.');
  if (options.failover === 'controller' && version === '4.9.7') {
    throw new Error('RocketMQ 4.9.7 has no controller. Use DLedger, or 5.5.1.');
  }
  if (options.proxy && version === '4.9.7') throw new Error('RocketMQ 4.9.7 has no proxy. Use 5.5.1.');
  const ports = await reservePorts(SHARED_PORTS + masters * replicas * PORTS_PER_BROKER);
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

function pick<K extends string, T extends Record<K, string>>(all: readonly T[], key: K, name: string): T {
  const found = all.find((item) => item[key] === name);
  if (!found) throw new Error(`No broker "${name}". There are: ${all.map((item) => item[key]).join(', ')}.`);
  return found;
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
  const aclCommands = credentials ? await setUpAcl(folder, version, credentials, subscribers) : [];
  const jvmFlags = [...homeFlags, ...(certificates?.jvmFlags ?? []), `-Drocketmq.namesrv.addr=${namesrvAddr}`];
  // Each thread that stores a message keeps a direct buffer of 4 MB, and together they pass a limit of the heap's size.
  const quick = [...QUICK_START, '-Xms128m', '-Xmx512m', '-XX:MaxDirectMemorySize=4g'];
  const tuning = options.fullSpeed ? ['-Xms2g', '-Xmx2g', '-XX:+UseParallelGC', '-XX:-UsePerfData'] : quick;
  const javaServer = (name: string, banner: string, args: string[]): Server =>
    new Server(sandbox, name, { command: 'java', args: [...jvmFlags, ...args], banner });

  const controller = controllerElection({ port: namesrvPort + 3, certificates }, folder);
  const chosen = options.failover && { controller, dledger: dledgerElection }[options.failover];
  const nameServerSettings = { listenPort: namesrvPort, bindAddress: HOST, ...chosen?.nameServerSettings };
  await writeProperties(path.join(folder, 'namesrv.conf'), nameServerSettings);
  const nameServer = javaServer('namesrv', chosen === controller ? 'ControllerManager boot success' : 'boot success', [
    ...[...quick, '-cp', classPath],
    ...['org.apache.rocketmq.namesrv.NamesrvStartup', '-c', 'namesrv.conf'],
  ]);

  const sets: BrokerSet[] = [];
  for (let master = 0; master < options.brokers; master++) {
    const brokerName = `broker-${String.fromCharCode(97 + master)}`;
    const election = (options.replicated?.includes(brokerName) ?? true) ? chosen : undefined;
    const replicas = election?.replicas ?? (options.slave ? 2 : 1);
    const firstPort = namesrvPort + SHARED_PORTS + sets.flatMap((set) => set.members).length * PORTS_PER_BROKER + 2;
    const ports = Array.from({ length: replicas }, (_, index) => firstPort + index * PORTS_PER_BROKER);
    const peerPorts = ports.map((port) => port - 1);
    const members: Member[] = [];
    for (const [index, listenPort] of ports.entries()) {
      const name = election ? `${brokerName}-${index + 1}` : index === 0 ? brokerName : `${brokerName}-slave`;
      const storePath = path.join(folder, name);
      await writeProperties(`${storePath}.conf`, {
        ...{ brokerName, brokerId: index, namesrvAddr, listenPort, storePathRootDir: storePath },
        ...{ brokerIP1: HOST, brokerIP2: HOST, bindAddress: HOST },
        ...TEST_SETTINGS,
        ...(!options.fullSpeed && SMALL_STORE),
        ...(options.slave && pairSettings(index === 0)),
        ...election?.brokerSettings(brokerName, index, peerPorts),
        ...(credentials && aclSettings(version, credentials)),
        ...options.brokerConfig,
      });
      const address = `${options.brokerConfig?.brokerIP1 ?? HOST}:${listenPort}`;
      const args = [...tuning, '-cp', classPath, 'BrokerLauncher', '-c', `${name}.conf`];
      members.push({ name, brokerName, address, storePath, index, server: javaServer(name, 'boot success', args) });
    }
    sets.push(new BrokerSet(members, { port: namesrvPort, certificates, server: nameServer }, election));
  }

  const members = sets.flatMap((set) => set.members);
  const member = (name: string): Member => pick(members, 'name', name);
  const setOf = (brokerName: string): BrokerSet => pick(sets, 'brokerName', brokerName);
  const serverOf = (name: string): Server => (name === 'namesrv' ? nameServer : member(name).server);
  const admin = (args: readonly string[]): Promise<string> =>
    runMqadmin(sandbox, { version, namesrvAddr, jvmFlags }, args);

  await Promise.all([nameServer.start(), ...members.map(({ server }) => server.start())]);
  for (const set of sets) await set.register(set.members);
  for (const set of sets) await set.master();
  for (const { server } of members.filter(({ index }) => options.slave && index === 0)) {
    await server.waitUntil('link with its slave', () => {
      server.tell('register');
      return server.output.includes('slave linked');
    });
  }
  for (const command of aclCommands) await admin(command);

  if (options.proxy) {
    const { tls, fullSpeed } = options;
    const args = await prepareProxy({
      folder,
      version,
      namesrvAddr,
      port: namesrvPort + 1,
      credentials,
      tls,
      fullSpeed,
    });
    await javaServer('proxy', 'startup successfully', [...tuning, ...args]).start();
  }

  return {
    version,
    namesrvAddr,
    proxyAddr: options.proxy ? `${HOST}:${namesrvPort + 1}` : undefined,
    brokers: members.map(({ name, brokerName, address, storePath }) => ({ name, brokerName, address, storePath })),
    credentials,
    certificates,
    folder,
    stopBroker: async (name, signal = 'SIGTERM') => setOf(member(name).brokerName).stop(member(name), signal),
    async startBroker(name) {
      await member(name).server.start();
      if (nameServer.running) await setOf(member(name).brokerName).register([member(name)]);
    },
    masterOf: async (brokerName) => (await setOf(brokerName).master()).name,
    switchMaster: async (brokerName) => (await setOf(brokerName).switchMaster()).name,
    copyToSlaves: (brokerName) => setOf(brokerName).copyToSlaves(),
    freeze: (name) => serverOf(name).setFrozen(true),
    thaw: (name) => serverOf(name).setFrozen(false),
    stopNameServer: (signal = 'SIGKILL') => nameServer.stop(signal),
    async startNameServer() {
      await nameServer.start();
      for (const set of sets) await set.register();
    },
    mqadmin: admin,
  };
}
