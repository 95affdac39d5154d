export { contextOf } from './carriers';
export { type Instrumentable, instrument } from './instrument';
export type { InstrumentOptions } from './telemetry';
