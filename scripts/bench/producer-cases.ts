import type { Case, CaseSet } from './case';
import { sink } from './stages';

const SIDES: Case['sides'] = [
  { label: 'this client', node: 'producer' },
  { label: 'Java', java: 'BenchProducer' },
];

const exchange = (name: string, title: string, mode: string, inFlight: number, count: number): Case => ({
  name,
  title,
  stage: sink,
  sides: SIDES,
  data: { count },
  work: { mode, inFlight },
});

export const EXCHANGE_CASES: CaseSet = {
  name: 'exchanges',
  title: 'Transactions, and request and reply, with 128 B bodies',
  cases: [
    exchange('transaction', 'Transactions, 64 in flight', 'transaction', 64, 60_000),
    exchange('request', 'Request and reply, 64 in flight', 'request', 64, 40_000),
    exchange('request-trip', 'Request and reply, one at a time', 'request', 1, 6000),
  ],
};
