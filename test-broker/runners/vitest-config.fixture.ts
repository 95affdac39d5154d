export default { test: { include: ['test-broker/runners/vitest.fixture.ts'], watch: false, cache: false } };
