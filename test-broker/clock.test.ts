import fc from 'fast-check';
import { Clock } from './clock';

const HOUR = 3_600_000;

test('tasks run by time, then in the order they were added, unless cancelled', () => {
  const task = fc.record({ hours: fc.integer({ min: 1, max: 20 }), cancelled: fc.boolean() });
  const property = fc.property(
    fc.array(task, { maxLength: 100 }),
    fc.integer({ min: 0, max: 20 }),
    (tasks, skipped) => {
      const clock = new Clock();
      const [start, ran] = [clock.now(), []];
      for (const task of tasks) {
        const cancel = clock.schedule(start + task.hours * HOUR, () => ran.push(task));
        if (task.cancelled) cancel();
      }
      clock.skip(skipped * HOUR);
      clock.stop();
      const due = tasks.filter(({ hours, cancelled }) => hours <= skipped && !cancelled);
      expect(ran.map((task) => tasks.indexOf(task))).toEqual(
        due.sort((a, b) => a.hours - b.hours).map((task) => tasks.indexOf(task)),
      );
    },
  );
  fc.assert(property, { seed: 1 });
});
