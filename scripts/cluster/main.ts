import { parseArgs } from 'node:util';
import { parseVersion, VERSIONS } from '../java/toolchain';
import { FAILOVER_SETTINGS, pairSettings, type Settings, SMALL_STORE, TEST_SETTINGS } from './broker-settings';
import { control, type Description, detachedNames, startDetached } from './detached';
import { parseRabbitMQVersion, RABBITMQ_VERSIONS } from './rabbitmq-install';
import { runMain } from './run-main';
import { aclSettings } from './security';

const USAGE = `Usage: npm run cluster -- start|stop|status [options]

Runs real servers on loopback, in a temporary folder that stop removes.

  --version V    ${VERSIONS.join(' (default) or ')}
  --brokers N    how many masters (default 1)
  --slave        give each master a slave
  --controller   make each broker two replicas, which a controller fails over (5.x)
  --dledger      make each broker three replicas, which fail over by DLedger
  --acl          require credentials
  --tls          require TLS
  --mutual-tls   require TLS and a client certificate
  --proxy        also start the 5.x proxy
  --rabbitmq     RabbitMQ in place of RocketMQ; its --version is ${RABBITMQ_VERSIONS.join(' (default) or ')}
  --name NAME    which cluster to start or stop (default: its version, or "rabbitmq")`;

/** The settings that are not RocketMQ's defaults, from the same tables that the brokers' files are written from. */
function describeSettings(): string {
  const admin = { accessKey: 'ACCESS_KEY', secretKey: 'SECRET_KEY' };
  const tables: Record<string, Settings> = {
    'Every broker': { ...TEST_SETTINGS, ...SMALL_STORE },
    '--slave, on the master': pairSettings(true),
    '--slave, on the slave': pairSettings(false),
    '--controller': FAILOVER_SETTINGS.controller,
    '--dledger': FAILOVER_SETTINGS.dledger,
    ...Object.fromEntries(VERSIONS.map((version) => [`--acl, on ${version}`, aclSettings(version, admin)])),
  };
  const sections = Object.entries(tables).map(([title, settings]) =>
    [`${title}:`, ...Object.entries(settings).map(([name, value]) => `  ${name}=${value}`)].join('\n'),
  );
  const heading = `Besides names, ids, addresses and folders, these settings differ from a broker's defaults.`;
  return [heading, ...sections].join('\n\n');
}

/** Prints lines that a shell can take as environment variables. */
function print(cluster: Description): void {
  const variables =
    'url' in cluster
      ? { AMQP_URL: cluster.url }
      : {
          NAMESRV_ADDR: cluster.namesrvAddr,
          ROCKETMQ_CLUSTER: cluster.version,
          PROXY_ADDR: cluster.proxyAddr,
          ROCKETMQ_ACCESS_KEY: cluster.credentials?.accessKey,
          ROCKETMQ_SECRET_KEY: cluster.credentials?.secretKey,
          TLS_CA: cluster.certificates?.caPath,
          TLS_CERT: cluster.certificates?.clientCertPath,
          TLS_KEY: cluster.certificates?.clientKeyPath,
          CLUSTER_FOLDER: cluster.folder,
        };
  for (const [name, value] of Object.entries(variables)) if (value) console.log(`${name}=${value}`);
}

runMain(async () => {
  const flag = { type: 'boolean' } as const;
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      ...{ slave: flag, acl: flag, tls: flag, 'mutual-tls': flag, proxy: flag, rabbitmq: flag, help: flag },
      ...{ controller: flag, dledger: flag },
      version: { type: 'string' },
      brokers: { type: 'string', default: '1' },
      name: { type: 'string' },
    },
  });
  const version = values.version ?? (values.rabbitmq ? RABBITMQ_VERSIONS : VERSIONS)[0];
  const name = values.name ?? (values.rabbitmq ? 'rabbitmq' : parseVersion(version));
  const command = positionals.join(' ');
  if (values.help) {
    console.log(`${USAGE}\n\n${describeSettings()}`);
  } else if (command === 'start') {
    const { slave, acl, proxy } = values;
    const tls = values['mutual-tls'] ? 'mutual' : values.tls ? 'server' : undefined;
    if (values.controller && values.dledger) throw new Error('Choose --controller or --dledger, not both.');
    const failover = values.controller ? 'controller' : values.dledger ? 'dledger' : undefined;
    const brokers = Number(values.brokers);
    const kind = values.rabbitmq
      ? { rabbitmq: { version: parseRabbitMQVersion(version) } }
      : ({ version: parseVersion(version), brokers, slave, failover, acl, proxy, tls } as const);
    print(await startDetached(name, kind));
  } else if (command === 'stop') {
    if (!(await control(name, 'stop'))) throw new Error(`"${name}" is not running. See: npm run cluster -- status`);
    console.log(`Stopped "${name}".`);
  } else if (command === 'status') {
    let running = 0;
    for (const candidate of values.name ? [values.name] : detachedNames()) {
      const cluster = await control(candidate, 'status');
      if (!cluster) continue;
      running++;
      console.log(`# ${candidate}`);
      print(cluster);
    }
    if (running === 0) throw new Error('No cluster is running.');
  } else {
    throw new Error(USAGE);
  }
});
