import { existsSync, readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import ts from 'typescript';

const ROOT = path.join(__dirname, '..');
const read = (file) => readFileSync(path.join(ROOT, file), 'utf8');
const filesIn = (folder, pattern) =>
  readdirSync(path.join(ROOT, folder), { recursive: true })
    .map((file) => path.join(folder, file))
    .filter((file) => pattern.test(file) && !/\.(test|fixture)\.ts$/.test(file));
const unindented = (code) => code.replace(/^[ \t]+/gm, '');

const pages = ['README.md', 'README.zh-CN.md', 'CHANGELOG.md', 'CONTRIBUTING.md', ...filesIn('docs', /\.md$/)];
const examples = filesIn('docs/examples', /\.ts$/).map((file) => unindented(read(file)));

test.each(pages)('%s shows only code from examples that run, and links only to files that exist', (page) => {
  const text = read(page);
  const blocks = [...text.matchAll(/^```(?:ts|js|typescript|javascript)\n(.*?)^```/gms)].map(([, code]) => code);
  expect(blocks.filter((code) => !examples.some((example) => example.includes(unindented(code))))).toEqual([]);

  const links = [...text.matchAll(/\]\((?!https?:|#)([^)#]+)/g)].map(([, target]) => target);
  expect(links.filter((target) => !existsSync(path.join(ROOT, path.dirname(page), target)))).toEqual([]);
});

test.each(pages.filter((page) => page.includes('.zh-CN')))('%s is in step with its English page', (page) => {
  const outline = (text) => ({
    code: text.match(/^```.*?^```/gms),
    headings: text.match(/^#+ /gm),
    rows: text.match(/^[|-] /gm),
    links: [...text.matchAll(/\]\(([^)]+)/g)].map(([, target]) => target.replace('.zh-CN', '')).sort(),
    figures: text.match(/\d[\d,.]*\d|\d/g).sort(),
  });
  expect(outline(read(page))).toEqual(outline(read(page.replace('.zh-CN', ''))));
});

test('the README leads to every page', () => {
  expect(pages.slice(1).filter((page) => !read('README.md').includes(`(${page})`))).toEqual([]);
});

test('the errors page lists exactly the codes that the package raises', () => {
  const source = [...filesIn('packages', /\.ts$/), ...filesIn('test-broker', /\.ts$/)].map(read).join('\n');
  const raised = source.matchAll(/(?:RocketMQError|super|asOutage)\(\s*(?:[\w.? ]+,\s*){0,2}'([A-Z][A-Z_]+)'/g);
  const listed = [...read('docs/errors.md').matchAll(/^\| `([A-Z_]+)`/gm)].map(([, code]) => code);
  expect([...new Set([...raised].map(([, code]) => code))].filter((code) => !listed.includes(code))).toEqual([]);
  expect(listed.filter((code) => !source.includes(`'${code}'`))).toEqual([]);
});

test('every public name, and every public member of a class, has a doc comment', () => {
  const { compilerOptions } = JSON.parse(read('tsconfig.json'));
  const entries = Object.values(compilerOptions.paths).map(([file]) => path.join(ROOT, file));
  const program = ts.createProgram(entries, { noLib: true, types: [], module: ts.ModuleKind.Node16 });
  const checker = program.getTypeChecker();
  const exported = entries
    .flatMap((entry) => checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(entry))))
    .map((symbol) => (symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol));
  const isPublic = ({ name, declarations: [node] }) =>
    !/^(#|__constructor$|name$)/.test(name) &&
    !ts.isTypeParameterDeclaration(node) &&
    !(
      ts.getCombinedModifierFlags(node) &
      (ts.ModifierFlags.NonPublicAccessibilityModifier | ts.ModifierFlags.Override)
    ) &&
    !ts.getJSDocTags(node).some((tag) => tag.tagName.text === 'internal');
  const undocumented = exported.flatMap((symbol) => {
    const members = symbol.flags & ts.SymbolFlags.Class ? [...symbol.members.values()].filter(isPublic) : [];
    return [symbol, ...members]
      .filter((each) => each.getDocumentationComment(checker).length === 0)
      .map((each) => (each === symbol ? symbol.name : `${symbol.name}.${each.name}`));
  });
  expect(exported.length).toBeGreaterThan(80);
  expect(undocumented).toEqual([]);
});
