import { mkdir, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { QUICK_START } from '../java';
import { compile, resolveJars, rocketMQArtifacts, runTool, type Version } from '../java/toolchain';
import { outputOf, type Sandbox } from '../process/sandbox';

const OPENED = ['java.nio', 'sun.nio.ch', 'jdk.internal.ref', 'jdk.internal.misc'];

const logConfig = (level: string): string => `<configuration>
<appender name="out" class="LOGBACK.core.ConsoleAppender"><encoder><pattern>%d %p %c %m%n</pattern></encoder></appender>
<root level="${level}"><appender-ref ref="out"/></root>
</configuration>`;

/** Makes the sandbox a RocketMQ home folder, and gives the JVM flags that every program run in it needs. */
export async function setUpHome({ folder }: Sandbox, version: Version): Promise<string[]> {
  await runTool('java', ['-version']);
  await mkdir(path.join(folder, 'conf'));
  const logback = `${version === '4.9.7' ? '' : 'org.apache.rocketmq.logging.'}ch.qos.logback`;
  for (const [program, level] of Object.entries({ namesrv: 'ERROR', broker: 'ERROR', tools: 'OFF' })) {
    await writeFile(path.join(folder, `conf/logback_${program}.xml`), logConfig(level).replace('LOGBACK', logback));
  }
  return [
    ...['user.home', 'rocketmq.home.dir', 'java.io.tmpdir'].map((name) => `-D${name}=${folder}`),
    `-Drmq.logback.configurationFile=${path.join(folder, 'conf/logback_broker.xml')}`,
    '-Dfile.encoding=UTF-8',
    ...OPENED.map((name) => `--add-opens=java.base/${name}=ALL-UNNAMED`),
  ];
}

/** Runs mqadmin in a home folder. It exits with 0 whatever happens, so a stack trace is what counts as failure. */
export async function runMqadmin(
  sandbox: Sandbox,
  target: { version: Version; namesrvAddr: string; jvmFlags: readonly string[] },
  args: readonly string[],
): Promise<string> {
  const child = sandbox.spawn('java', [
    ...QUICK_START,
    ...target.jvmFlags,
    `-Drmq.logback.configurationFile=${path.join(sandbox.folder, 'conf/logback_tools.xml')}`,
    `-Drocketmq.namesrv.addr=${target.namesrvAddr}`,
    ...['-cp', await compile('AdminLauncher', await resolveJars(rocketMQArtifacts(target.version)))],
    ...['AdminLauncher', ...args, '-n', target.namesrvAddr],
  ]);
  const { stdout, stderr } = await outputOf(child);
  if (child.exitCode !== 0 || stderr.includes('\n\tat ')) {
    throw new Error(`mqadmin ${args[0] ?? ''} failed:\n${stdout}${stderr}`);
  }
  return stdout;
}
