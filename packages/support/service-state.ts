import { IllegalStateError } from './errors';

/** The life of a consumer or producer. It is START_FAILED from the call of `start()` until that has succeeded. */
export const ServiceState = {
  CREATE_JUST: 'CREATE_JUST',
  START_FAILED: 'START_FAILED',
  RUNNING: 'RUNNING',
  SHUTDOWN_ALREADY: 'SHUTDOWN_ALREADY',
} as const;
export type ServiceState = (typeof ServiceState)[keyof typeof ServiceState];

const ADVICE: Record<ServiceState, string> = {
  CREATE_JUST: 'Await start() first.',
  START_FAILED: 'Its start has failed or is still under way; after a failure, create a new one.',
  RUNNING: 'It has been started already.',
  SHUTDOWN_ALREADY: 'It has been shut down; create a new one.',
};

/** Throws, naming the state, unless it is one of `allowed`. */
export function requireState(action: string, state: ServiceState, ...allowed: ServiceState[]): void {
  if (!allowed.includes(state)) throw new IllegalStateError(`Cannot ${action} in state ${state}. ${ADVICE[state]}`);
}
