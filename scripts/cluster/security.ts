import { writeFile } from 'node:fs/promises';
import path from 'node:path';
import { runTool, type Version } from '../java/toolchain';
import type { Settings } from './broker-settings';

/** An ACL account. 4.9.7 needs both parts to be at least 7 characters long. */
export interface Credentials {
  readonly accessKey: string;
  readonly secretKey: string;
}

/** An account that may only subscribe to these topics as these groups. */
export interface Subscriber extends Credentials {
  readonly topics: readonly string[];
  readonly groups: readonly string[];
}

/** Paths of PEM files. The server's certificate is for the address 127.0.0.1. */
export interface Certificates {
  readonly caPath: string;
  readonly clientCertPath: string;
  readonly clientKeyPath: string;
  /** What a Java client needs in order to connect. */
  readonly jvmFlags: readonly string[];
}

/** Writes a Java properties file. */
export function writeProperties(file: string, properties: Settings): Promise<void> {
  const lines = Object.entries(properties).map(([key, value]) => `${key}=${value}\n`);
  return writeFile(file, lines.join(''));
}

/** Makes a throwaway CA with a server and a client certificate, and the settings that enforce TLS with them. */
export async function setUpTls(folder: string, mode: 'server' | 'mutual'): Promise<Certificates> {
  const file = (name: string): string => path.join(folder, name);
  const issue = (name: string, rest = ''): Promise<void> => {
    const request = `req -x509 -newkey rsa:2048 -nodes -subj /CN=${name} -keyout ${name}.key -out ${name}.pem${rest}`;
    return runTool('openssl', request.split(' '), folder);
  };
  const leaf = ' -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE';
  await issue('ca');
  await Promise.all([issue('server', leaf), issue('client', leaf)]);
  await writeProperties(file('tls.properties'), {
    'tls.test.mode.enable': false,
    'tls.server.certPath': file('server.pem'),
    'tls.server.keyPath': file('server.key'),
    'tls.client.authServer': true,
    'tls.client.trustCertPath': file('ca.pem'),
    ...(mode === 'mutual' && {
      'tls.server.need.client.auth': 'require',
      'tls.server.authClient': true,
      'tls.server.trustCertPath': file('ca.pem'),
      'tls.client.certPath': file('client.pem'),
      'tls.client.keyPath': file('client.key'),
    }),
  });
  return {
    caPath: file('ca.pem'),
    clientCertPath: file('client.pem'),
    clientKeyPath: file('client.key'),
    jvmFlags: ['-Dtls.enable=true', '-Dtls.server.mode=enforcing', `-Dtls.config.file=${file('tls.properties')}`],
  };
}

/** The settings that turn ACL on in a broker. */
export function aclSettings(version: Version, admin: Credentials): Settings {
  if (version === '4.9.7') return { aclEnable: true };
  const auth = 'org.apache.rocketmq.auth';
  return {
    authenticationEnabled: true,
    authorizationEnabled: true,
    authenticationMetadataProvider: `${auth}.authentication.provider.LocalAuthenticationMetadataProvider`,
    authorizationMetadataProvider: `${auth}.authorization.provider.LocalAuthorizationMetadataProvider`,
    initAuthenticationUser: JSON.stringify({ username: admin.accessKey, password: admin.secretKey }),
    innerClientAuthenticationCredentials: JSON.stringify(admin),
  };
}

/**
 * Prepares ACL 1.0 for 4.9.7, or ACL 2.0 for 5.x, and gives the mqadmin commands to run once the brokers are up.
 * JSON is written where YAML is read, as it is a subset.
 */
export async function setUpAcl(
  folder: string,
  version: Version,
  admin: Credentials,
  subscribers: readonly Subscriber[],
): Promise<string[][]> {
  await writeFile(path.join(folder, 'conf/tools.yml'), JSON.stringify(admin));
  if (version === '4.9.7') {
    const accounts = subscribers.map(({ topics, groups, ...credentials }) => ({
      ...credentials,
      topicPerms: topics.map((topic) => `${topic}=SUB`),
      groupPerms: groups.map((group) => `${group}=SUB`),
    }));
    const acl = { accounts: [{ ...admin, admin: true }, ...accounts] };
    await writeFile(path.join(folder, 'conf/plain_acl.yml'), JSON.stringify(acl));
    return [];
  }
  return subscribers.flatMap(({ accessKey, secretKey, topics, groups }) => {
    const resources = [...topics.map((topic) => `Topic:${topic}`), ...groups.map((group) => `Group:${group}`)].join();
    return [
      ['createUser', '-c', 'DefaultCluster', '-u', accessKey, '-p', secretKey],
      ['createAcl', '-c', 'DefaultCluster', '-s', `User:${accessKey}`, '-r', resources, '-a', 'Sub', '-d', 'Allow'],
    ];
  });
}
