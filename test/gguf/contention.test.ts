import { expect, onTestFinished, test, vi } from 'vitest';
import { Contention } from '../../lib/gguf/contention.js';
import { native } from '../../lib/gguf/native.js';
import { test as ggufTest, openEngine } from './support/engine.js';
import { FIXTURES } from './support/fixtures.js';

/** Passes of 50 ms on a machine that gives the process so many cores. Returns the threads of each. */
function simulate(contention: Contention, clock: { ms: number }, passes: number, cores: number) {
  return Array.from({ length: passes }, () => {
    const { threads } = contention;
    const before = { wallMs: clock.ms, cpuMs: 0, preemptions: 0 };
    clock.ms += 50;
    contention.record(before, {
      wallMs: clock.ms,
      cpuMs: 50 * Math.min(threads, cores),
      preemptions: threads > cores ? 10 : 0,
    });
    return threads;
  });
}

test('a model leaves the cores that others use, seldom tries them, and takes them back', () => {
  const [contention, clock] = [new Contention(8), { ms: 0 }];
  expect(new Set(simulate(contention, clock, 100, 8))).toEqual(new Set([8]));
  const busy = simulate(contention, clock, 2000, 4.5);
  expect(new Set(busy)).toEqual(new Set([8, 4]));
  expect(busy.filter((threads) => threads === 8).length).toBeLessThan(0.02 * busy.length);
  expect(simulate(contention, clock, 700, 8).at(-1)).toBe(8);
});

test('a core that is taken for a moment, again and again, costs no thread', () => {
  const [contention, clock] = [new Contention(2), { ms: 0 }];
  for (let i = 0; i < 10; i++) {
    expect(simulate(contention, clock, 4, 1.5)).toEqual([2, 2, 2, 2]);
    expect(simulate(contention, clock, 2, 2)).toEqual([2, 2]);
  }
});

test('a try that costs a second is not soon repeated', () => {
  const contention = new Contention(2);
  const clock = { ms: 1000 };
  contention.record({ wallMs: 0, cpuMs: 0, preemptions: 0 }, { wallMs: 1000, cpuMs: 1000, preemptions: 200 });
  expect(new Set(simulate(contention, clock, 380, 2))).toEqual(new Set([1]));
  expect(simulate(contention, clock, 40, 2).at(-1)).toBe(2);
});

test('threads that only sleep, as in a serial part of a pass, are no contention', () => {
  const contention = new Contention(8);
  contention.record({ wallMs: 0, cpuMs: 0, preemptions: 0 }, { wallMs: 1000, cpuMs: 5000, preemptions: 3 });
  expect(contention.threads).toBe(8);
});

ggufTest.each(FIXTURES)(
  '$name has the same bits when its threads change between passes',
  async ({ path, ids }) => {
    const engine = await openEngine(path, {}, 2);
    const steady = await engine.cold(ids.slice(0, 30), 7);
    const { setThreads } = native;
    let passes = 0;
    const changing = vi
      .spyOn(native, 'setThreads')
      .mockImplementation((handle) => setThreads(handle, 1 + (passes++ % 2)));
    onTestFinished(() => changing.mockRestore());
    expect(await engine.cold(ids.slice(0, 30), 7)).toEqual(steady);
    expect(passes).toBeGreaterThan(3);
  },
);
