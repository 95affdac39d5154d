import { parseArgs } from 'node:util';
import { parseVersion, VERSIONS } from '../java/toolchain';
import { control, type Description, detachedNames, startDetached } from './detached';
import { parseRabbitMQVersion, RABBITMQ_VERSIONS } from './rabbitmq-install';
import { runMain } from './run-main';

const USAGE = `Usage: npm run cluster -- start|stop|status [options]

Runs real servers on loopback, in a temporary folder that stop removes.

  --version V    ${VERSIONS.join(' (default) or ')}
  --brokers N    how many masters (default 1)
  --slave        give each master a slave
  --acl          require credentials
  --tls          require TLS
  --mutual-tls   require TLS and a client certificate
  --proxy        also start the 5.x proxy
  --rabbitmq     RabbitMQ in place of RocketMQ; its --version is ${RABBITMQ_VERSIONS.join(' (default) or ')}
  --name NAME    which cluster to start or stop (default: its version, or "rabbitmq")`;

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
      version: { type: 'string' },
      brokers: { type: 'string', default: '1' },
      name: { type: 'string' },
    },
  });
  const version = values.version ?? (values.rabbitmq ? RABBITMQ_VERSIONS : VERSIONS)[0];
  const name = values.name ?? (values.rabbitmq ? 'rabbitmq' : parseVersion(version));
  const command = positionals.join(' ');
  if (values.help) {
    console.log(USAGE);
  } else if (command === 'start') {
    const { slave, acl, proxy } = values;
    const tls = values['mutual-tls'] ? 'mutual' : values.tls ? 'server' : undefined;
    const brokers = Number(values.brokers);
    const kind = values.rabbitmq
      ? { rabbitmq: { version: parseRabbitMQVersion(version) } }
      : ({ version: parseVersion(version), brokers, slave, acl, proxy, tls } as const);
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
