import { writeFile } from 'node:fs/promises';
import path from 'node:path';
import { resolveJars, type Version } from '../java/toolchain';
import type { Credentials } from './security';

/** The proxy drops a reply when 64 KiB are waiting to be written, and the Java client then waits for it for 30 s. */
const KEEP_REPLIES = ['low', 'high'].map(
  (mark) => `-Dcom.rocketmq.remoting.write.buffer.${mark}.water.mark=${64 << 20}`,
);

interface ProxyOptions {
  readonly folder: string;
  readonly version: Version;
  readonly namesrvAddr: string;
  /** The remoting port. gRPC takes the next one. */
  readonly port: number;
  /** With ACL: the administrator's. The proxy checks each client, and then calls the brokers as this user. */
  readonly credentials: Credentials | undefined;
  readonly tls: 'server' | 'mutual' | undefined;
  readonly fullSpeed: boolean | undefined;
}

/** Writes the proxy's settings, and gives the JVM arguments that start it. */
export async function prepareProxy(options: ProxyOptions): Promise<string[]> {
  const { folder, port, credentials } = options;
  const config = {
    rocketMQClusterName: 'DefaultCluster',
    remotingListenPort: port,
    grpcServerPort: port + 1,
    remotingAccessAddr: '127.0.0.1',
    localServeAddr: '127.0.0.1',
    ...(options.tls && {
      tlsTestModeEnable: false,
      tlsCertPath: path.join(folder, 'server.pem'),
      tlsKeyPath: path.join(folder, 'server.key'),
    }),
    ...(credentials && {
      authenticationEnabled: true,
      authorizationEnabled: true,
      authenticationMetadataProvider: 'org.apache.rocketmq.proxy.auth.ProxyAuthenticationMetadataProvider',
      authorizationMetadataProvider: 'org.apache.rocketmq.proxy.auth.ProxyAuthorizationMetadataProvider',
      enableAclRpcHookForClusterMode: true,
      innerClientAuthenticationCredentials: JSON.stringify(credentials),
    }),
  };
  await writeFile(path.join(folder, 'proxy.json'), JSON.stringify(config));
  return [
    ...(options.fullSpeed ? KEEP_REPLIES : []),
    ...['-cp', await resolveJars([`org.apache.rocketmq:rocketmq-proxy:${options.version}`])],
    ...['org.apache.rocketmq.proxy.ProxyStartup', '-pm', 'cluster', '-n', options.namesrvAddr, '-pc', 'proxy.json'],
  ];
}
