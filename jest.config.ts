import type { Config } from 'jest';

/** Set by `npm run test:real`. Scenarios then run on that real cluster instead of the mock. */
const real = process.env.ROCKETMQ_CLUSTER !== undefined;

const config: Config = {
  roots: ['packages', 'test-broker', 'scripts', 'docs'],
  testMatch: real ? ['**/*.scenario.test.ts', '**/*.real.test.ts'] : ['**/*.test.ts', '!**/*.real.test.ts'],
  transform: { '\\.ts$': ['ts-jest', { diagnostics: false }] },
  moduleNameMapper: {
    '^rocketmq-remoting$': '<rootDir>/packages/index.ts',
    '^rocketmq-remoting/container$': '<rootDir>/packages/container/index.ts',
    '^rocketmq-remoting/amqp$': '<rootDir>/packages/container/amqp/index.ts',
    '^rocketmq-remoting/(nestjs|opentelemetry)$': '<rootDir>/packages/integrations/$1/index.ts',
    '^rocketmq-remoting/testing$': '<rootDir>/test-broker/index.ts',
  },
  // Tests mostly wait on sockets and broker timers, so more workers than cores pays.
  maxWorkers: 4,
  testTimeout: real ? 120_000 : 60_000,
};

export default config;
