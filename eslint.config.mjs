import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import tseslint from 'typescript-eslint';

/** A package may import only those before it. */
const layers = [
  'support',
  'remoting',
  'compression',
  'protocol',
  'client',
  'sending',
  'trace',
  'producer',
  'dispatch',
  'consumer',
  'admin',
  'container',
  'integrations',
  'cli',
];
const tests = ['**/*.test.ts', '**/*.fixture.ts'];

const forbidImports = (files, folders) => ({
  files: [files],
  ignores: tests,
  rules: {
    'no-restricted-imports': [
      'error',
      {
        patterns: [
          {
            regex: `^(\\.\\./)+(packages/)?(${[...folders, 'scripts', 'docs'].join('|')})(/|$)|^rocketmq-remoting`,
            message: `Imports go one way: ${layers.join(' < ')}. The mock imports nothing from client on.`,
          },
        ],
      },
    ],
    // A user's fake timers replace the globals; these modules stay real.
    'no-restricted-globals': [
      'error',
      ...[
        'setTimeout',
        'setInterval',
        'setImmediate',
        'clearTimeout',
        'clearInterval',
        'clearImmediate',
        'queueMicrotask',
      ].map((name) => ({ name, message: 'Import it from support/timers.' })),
      { name: 'performance', message: 'Use now() from support/time.' },
    ],
    // The simulation replaces support/platform.ts, and can repeat a run only if nothing goes around it.
    'no-restricted-properties': [
      'error',
      { object: 'Math', property: 'random', message: 'Import it from support/random.' },
      { object: 'performance', property: 'now', message: 'Use now() from support/time.' },
      { object: 'Date', property: 'now', message: 'Use wallClock() from support/time.' },
    ],
  },
});

export default defineConfig(
  { ignores: ['dist', '.cache', 'coverage'] },
  js.configs.recommended,
  {
    files: ['**/*.ts'],
    ignores: tests,
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true, allowBoolean: true }],
      '@typescript-eslint/no-confusing-void-expression': ['error', { ignoreArrowShorthand: true }],
      // State rechecked after an await looks constant to the type checker.
      '@typescript-eslint/no-unnecessary-condition': 'off',
    },
  },
  { files: tests, extends: [tseslint.configs.recommended] },
  {
    files: ['**/*.ts'],
    rules: {
      '@typescript-eslint/no-unused-vars': ['error', { ignoreUsingDeclarations: true, ignoreRestSiblings: true }],
    },
  },
  layers.map((layer, index) =>
    forbidImports(`packages/${layer}/**/*.ts`, [
      ...layers.slice(index + 1),
      ...(layer === 'cli' ? [] : ['test-broker']),
    ]),
  ),
  forbidImports('test-broker/**/*.ts', layers.slice(layers.indexOf('client'))),
  { files: ['packages/support/platform.ts'], rules: { 'no-restricted-properties': 'off' } },
);
