import { readFileSync } from 'node:fs';
import path from 'node:path';
import ts from 'typescript';
import { clientRules } from '../../packages/client/client-options';
import { consumerRules } from '../../packages/consumer/consumer-options';
import { litePullRules } from '../../packages/consumer/lite-pull/lite-pull-options';
import { popRules } from '../../packages/consumer/pop/pop-options';
import { simpleRules } from '../../packages/consumer/simple/simple-options';
import { pushRules } from '../../packages/consumer/push/push-options';
import { adminRules } from '../../packages/admin/mq-admin';
import { producerRules } from '../../packages/producer/producer-options';
import { traceRules } from '../../packages/trace/trace-options';

const ROOT = path.join(__dirname, '../..');
export const OPTIONS_PAGE = path.join(ROOT, 'docs/options.md');

type Section = [title: string, file: string, type: string, rules: Record<string, object>];

const SECTIONS: Section[] = [
  ['Every client', 'client/client-options', 'ClientOptions', clientRules],
  ['Every consumer', 'consumer/consumer-options', 'ConsumerOptions', consumerRules],
  ['DefaultMQPushConsumer', 'consumer/push/push-options', 'PushConsumerOptions', pushRules],
  ['POP, on the push consumer', 'consumer/pop/pop-options', 'PopOptions', popRules],
  ['DefaultLitePullConsumer', 'consumer/lite-pull/lite-pull-options', 'LitePullConsumerOptions', litePullRules],
  ['SimpleConsumer', 'consumer/simple/simple-options', 'SimpleConsumerOptions', simpleRules],
  ['DefaultMQProducer', 'producer/producer-options', 'ProducerOptions', producerRules],
  ['Trace, on the push consumer and the producer', 'trace/trace-options', 'TraceOptions', traceRules],
  ['MQAdmin', 'admin/mq-admin', 'AdminOptions', adminRules],
];

const INTRO = `# Options

<!-- Written by \`npm run docs\` from the doc comments and the rules that check each option. -->

Options are one object. They keep the Java client's names where the meaning is the same, and durations end in \`Ms\`. An
unknown or invalid option is an error that names it and says what to write. The [container](container.md) and the
[mock](testing.md) list their options on their own pages.`;

/** The options reference, before formatting. */
export function renderOptionsPage(): string {
  return `${[INTRO, ...SECTIONS.map(renderSection)].join('\n\n')}\n`;
}

function renderSection([title, file, type, rules]: Section): string {
  const name = path.join(ROOT, 'packages', `${file}.ts`);
  const source = ts.createSourceFile(name, readFileSync(name, 'utf8'), ts.ScriptTarget.Latest, true);
  const declaration = source.statements.filter(ts.isInterfaceDeclaration).find((node) => node.name.text === type);
  if (!declaration) throw new Error(`${name} does not declare ${type}.`);
  const rows = declaration.members.filter(ts.isPropertySignature).map((member) => {
    const option = member.name.getText();
    const comment = ts.getTextOfJSDocComment(ts.getJSDocCommentsAndTags(member)[0]?.comment);
    if (!comment) throw new Error(`${type}.${option} has no doc comment.`);
    const fallback: unknown = Reflect.get(rules[option] ?? {}, 'fallback');
    const unset = member.questionToken ? '' : 'required';
    const shown = fallback === undefined ? unset : `\`${JSON.stringify(fallback)}\``;
    return `| \`${option}\` | ${shown} | ${comment.replace(/\s+/g, ' ').replaceAll('|', '\\|')} |`;
  });
  return [`## ${title}`, '', '| Option | Default | Meaning |', '| - | - | - |', ...rows].join('\n');
}
