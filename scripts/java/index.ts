import { type LineProcess, spawnLines } from '../process/line-process';
import { compile, parseVersion, resolveJars, rocketMQArtifacts, runTool, type Version, VERSIONS } from './toolchain';

export { type Version, VERSIONS } from './toolchain';

/** How to run one of this folder's programs. */
export interface JavaOptions {
  /** The official client's release. Default: ROCKETMQ_CLUSTER, else the newest. */
  readonly version?: Version;
  /** Maven Central artifacts (`group:artifact:version`) to use in place of RocketMQ's. */
  readonly artifacts?: readonly string[];
  /** More JVM flags, such as a TLS cluster's `jvmFlags`. */
  readonly jvmFlags?: readonly string[];
  /** Leave the JVM at its defaults, which start slower and run faster. For anything that is measured. */
  readonly fullSpeed?: boolean;
}

/** Flags that trade peak speed for a start in about half the time. */
export const QUICK_START = [
  '-XX:TieredStopAtLevel=1',
  '-XX:+UseSerialGC',
  '-XX:-UsePerfData',
  '-XX:+UnlockDiagnosticVMOptions',
  '-XX:-BytecodeVerificationRemote',
];

/** The release under test: ROCKETMQ_CLUSTER, else the newest. */
export function defaultVersion(): Version {
  return parseVersion(process.env.ROCKETMQ_CLUSTER ?? VERSIONS[0]);
}

/** Starts `scripts/java/<mainClass>.java`, compiling it if it has changed. */
export async function spawnJava(
  mainClass: string,
  args: readonly string[] = [],
  options: JavaOptions = {},
): Promise<LineProcess> {
  const jars = await resolveJars(options.artifacts ?? rocketMQArtifacts(options.version ?? defaultVersion()));
  const classPath = await compile(mainClass, jars);
  await runTool('java', ['-version']);
  return spawnLines('java', (folder) => [
    ...(options.fullSpeed ? [] : QUICK_START),
    `-Duser.home=${folder}`,
    `-Djava.io.tmpdir=${folder}`,
    '-Dfile.encoding=UTF-8',
    // Without this the 5.x client finds the broker's log settings first, and logs to standard output.
    '-Drmq.logback.configurationFile=rmq.client.logback.xml',
    ...(options.jvmFlags ?? []),
    ...['-cp', classPath, mainClass, ...args],
  ]);
}

/** Runs a program to its end with `input` on its standard input, and gives its standard output. */
export async function runJava(
  mainClass: string,
  args: readonly string[] = [],
  options: JavaOptions & { readonly input?: string } = {},
): Promise<string> {
  const java = await spawnJava(mainClass, args, options);
  java.child.stdin.end(options.input);
  let output = '';
  for await (const line of java.lines) output += `${line}\n`;
  const { code, stderr } = await java.exited;
  if (code !== 0) throw new Error(`${mainClass} ended with status ${String(code)}:\n${stderr}`);
  return output;
}
