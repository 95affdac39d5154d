import fc from 'fast-check';
import { groupRule, Namespace, queueRule, topicRule } from './names';

test('names are held to what brokers take, and the error names the option', () => {
  expect([topicRule('t'.repeat(127), 'topic').length, groupRule('a-b_c|d%9', 'group')]).toEqual([127, 'a-b_c|d%9']);
  for (const name of ['', 'a.b', 'a b', ' a', 'a\n', '订单', 'g'.repeat(121), 5, undefined]) {
    expect(() => groupRule(name, 'consumerGroup')).toThrow(/^consumerGroup must be 1 to 120 letters, digits/);
  }
  expect(() => queueRule({ topic: 't', brokerName: 'b', queueId: '0' }, 'queue')).toThrow(
    '{ topic, brokerName, queueId }',
  );
});

test.each([
  ['orders', 'ns%orders'],
  ['%RETRY%billing', '%RETRY%ns%billing'],
  ['%DLQ%billing', '%DLQ%ns%billing'],
  ['ns2%orders', 'ns%ns2%orders'],
  ['TBW102', 'TBW102'],
  ['RMQ_SYS_TRACE_TOPIC', 'RMQ_SYS_TRACE_TOPIC'],
])('in a namespace, %s is %s on the wire', (name, wire) => {
  expect([new Namespace('ns').wrap(name), new Namespace(undefined).wrap(name)]).toEqual([wire, name]);
});

test('a name either comes back from the wire as it was, or is refused', () => {
  const namespace = new Namespace('ns');
  const names = fc.array(fc.constantFrom('ns', '%', 'a', '%RETRY%', '%DLQ%', 'rmq_sys_'), {
    minLength: 1,
    maxLength: 4,
  });
  const property = fc.property(names, (parts) => {
    const name = parts.join('');
    const check = () => namespace.checkLength(name, 127);
    if (namespace.unwrap(namespace.wrap(name)) === name) expect(check).not.toThrow();
    else expect(check).toThrow('holds the namespace');
  });
  fc.assert(property, { seed: 5, numRuns: 500, examples: [[['ns%a']], [['%RETRY%ns%a']]] });
  expect(() => namespace.checkLength('t'.repeat(125), 127)).toThrow('with its namespace');
});
