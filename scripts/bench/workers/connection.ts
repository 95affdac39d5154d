import { readFileSync } from 'node:fs';
import type { ConnectionOptions } from 'node:tls';
import type { Job } from '../job';

/** The client options that reach a job's cluster. */
export function connection(job: Job): Pick<Job, 'namesrvAddr' | 'credentials'> & { tls?: ConnectionOptions } {
  const { namesrvAddr, credentials, certificates } = job;
  return { namesrvAddr, credentials, tls: certificates && { ca: readFileSync(certificates.caPath) } };
}
