import { readFile, writeFile } from 'node:fs/promises';
import { format, resolveConfig } from 'prettier';
import { runMain } from '../cluster/run-main';
import { OPTIONS_PAGE, renderOptionsPage } from './options-page';

runMain(async () => {
  const page = await format(renderOptionsPage(), { ...(await resolveConfig(OPTIONS_PAGE)), filepath: OPTIONS_PAGE });
  if (!process.argv.includes('--check')) return writeFile(OPTIONS_PAGE, page);
  if (page !== (await readFile(OPTIONS_PAGE, 'utf8')))
    throw new Error('docs/options.md is out of date: run npm run docs.');
});
