import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { promisify } from 'node:util';
import { lock } from 'proper-lockfile';

/** The RocketMQ releases that the project is tested against, newest first. */
export const VERSIONS = ['5.5.1', '4.9.7'] as const;
/** One of {@link VERSIONS}. */
export type Version = (typeof VERSIONS)[number];

/** The repository's root folder. */
export const ROOT = path.resolve(__dirname, '../..');
/** The ignored folder for jars, classes and results. */
export const CACHE = path.join(ROOT, '.cache');

const INSTALL = {
  java: 'a JDK, 17 or later (Debian: apt-get install default-jdk-headless)',
  javac: 'a JDK, 17 or later (Debian: apt-get install default-jdk-headless)',
  mvn: 'Maven (Debian: apt-get install maven)',
  openssl: 'OpenSSL 3 (Debian: apt-get install openssl)',
};

/** Checks a version that came from a command line or the environment. */
export function parseVersion(text: string): Version {
  const version = VERSIONS.find((known) => known === text.trim());
  if (!version) throw new Error(`Unknown RocketMQ version "${text}". Use ${VERSIONS.join(' or ')}.`);
  return version;
}

/** Runs a tool to its end, and says what to install when it is missing. */
export async function runTool(tool: keyof typeof INSTALL, args: readonly string[], cwd?: string): Promise<void> {
  try {
    await promisify(execFile)(tool, args, { cwd, maxBuffer: 1 << 26 });
  } catch (cause) {
    const { code, stdout = '', stderr = '' } = cause as { code?: string; stdout?: string; stderr?: string };
    const missing = `"${tool}" was not found on the PATH. Real servers need ${INSTALL[tool]}.`;
    throw new Error(code === 'ENOENT' ? missing : `${tool} failed:\n${stdout}${stderr}`, { cause });
  }
}

/** Builds a folder once per `inputs`. It appears whole or not at all, so several processes may ask at once. */
async function cached(kind: string, inputs: string[], build: (folder: string) => Promise<void>): Promise<string> {
  const parent = path.join(CACHE, kind);
  const folder = path.join(parent, createHash('sha256').update(inputs.join('\0')).digest('hex').slice(0, 16));
  if (existsSync(folder)) return folder;
  await mkdir(parent, { recursive: true });
  const release = await lock(parent, { stale: 30_000, retries: { retries: 6000, factor: 1, minTimeout: 100 } });
  const draft = `${folder}.draft`;
  try {
    if (!existsSync(folder)) {
      await mkdir(draft, { recursive: true });
      await build(draft);
      await rename(draft, folder);
    }
    return folder;
  } finally {
    await rm(draft, { recursive: true, force: true });
    await release();
  }
}

/** The class path of Maven Central artifacts (`group:artifact:version`) and all that they need. */
export async function resolveJars(artifacts: readonly string[]): Promise<string> {
  const folder = await cached('jars', [...artifacts], async (draft) => {
    const identify = (artifact: string): string =>
      artifact.replace(/(.+):(.+):(.+)/, '<groupId>$1</groupId><artifactId>$2</artifactId><version>$3</version>');
    const dependencies = artifacts.map((artifact) => `<dependency>${identify(artifact)}</dependency>`).join('\n');
    await writeFile(
      path.join(draft, 'pom.xml'),
      `<project><modelVersion>4.0.0</modelVersion>${identify('local:jars:1')}<dependencies>\n${dependencies}\n</dependencies></project>\n`,
    );
    await runTool('java', ['-version']);
    console.error(`Fetching ${artifacts.join(', ')} from Maven Central. This happens once.`);
    await runTool(
      'mvn',
      ['-B', '-q', 'dependency:copy-dependencies', '-DincludeScope=runtime', '-DoutputDirectory=.'],
      draft,
    );
  });
  return path.join(folder, '*');
}

/** The name server, broker, tools and client of one release, and Gson for our own programs. */
export function rocketMQArtifacts(version: Version): string[] {
  const parts = ['namesrv', 'broker', 'tools'].map((part) => `org.apache.rocketmq:rocketmq-${part}:${version}`);
  return [...parts, 'com.google.code.gson:gson:2.11.0'];
}

/**
 * Adds the program `mainClass` of this folder to the class path `jars`. Only it and the files it names are compiled,
 * so programs written for other jars do not get in its way.
 */
export async function compile(mainClass: string, jars: string): Promise<string> {
  const classes = (await readdir(__dirname)).filter((file) => file.endsWith('.java')).map((file) => file.slice(0, -5));
  const used = new Set([mainClass]);
  const sources: string[] = [];
  for (const name of used) {
    const source = await readFile(path.join(__dirname, `${name}.java`), 'utf8');
    sources.push(source);
    for (const other of classes) if (new RegExp(`\\b${other}\\b`).test(source)) used.add(other);
  }
  const folder = await cached('classes', [jars, ...sources], (draft) => {
    const flags = ['-J-XX:TieredStopAtLevel=1', '-J-XX:+UseSerialGC', '-proc:none', '-nowarn', '-encoding', 'UTF-8'];
    return runTool(
      'javac',
      [...flags, '-cp', jars, '-sourcepath', __dirname, '-d', draft, `${mainClass}.java`],
      __dirname,
    );
  });
  return `${folder}${path.delimiter}${jars}`;
}
