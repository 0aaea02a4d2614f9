import { describe, expect, test } from 'vitest';
import { Recording } from '../lib/bench/recording.js';
import { scheduledTime } from '../lib/bench/schedule.js';
import { Trial } from '../lib/bench/trial.js';
import { shape, typesOf } from '../lib/bench/workloads.js';
import { capabilities, KvCache } from '../lib/index.js';

const layers = [{ queryHeads: 1, kvHeads: 1, keyDim: 8 }];

function attend(cache: KvCache, tokens: number): Promise<Float32Array> {
  const q = new Float32Array(8 * tokens).fill(1);
  return cache
    .begin([{ sequence: cache.open([]), tokens: new Int32Array(tokens) }])
    .attend(0, { q, k: q, v: q });
}

test('a short call ends while a long one for each thread is still running', async () => {
  using long = new KvCache({ layers, maxBytes: 2 ** 32 });
  using short = new KvCache({ layers });
  const calls = Array.from({ length: capabilities().threads }, () =>
    attend(long, 2 ** 17).then(
      () => 'finished',
      ({ code }) => code,
    ),
  );
  expect(await attend(short, 1)).toEqual(new Float32Array(8).fill(1));
  long.close();
  expect(await Promise.all(calls)).toEqual(calls.map(() => 'ABORTED'));
});

describe('the model of many cores', () => {
  const stage = (waitsFor: number, ...seconds: number[]) => ({
    waitsFor,
    seconds: Float64Array.from(seconds),
  });
  const free = { handOver: 0, region: 0 };

  test('gives each task to the first thread that is free, and holds it for the stages that it waits for', () => {
    expect(scheduledTime({ threads: 1, stages: [stage(0, 4, 1, 1), stage(1, 2)] }, free)).toBe(8);
    expect(scheduledTime({ threads: 2, stages: [stage(0, 4, 1, 1), stage(0, 2)] }, free)).toBe(4);
    expect(scheduledTime({ threads: 2, stages: [stage(0, 4, 1, 1), stage(1, 2)] }, free)).toBe(6);
    expect(scheduledTime({ threads: 9, stages: [stage(0, 1, 1, 1), stage(1, 2, 2)] }, free)).toBe(3);
  });

  test('charges for the join, and for claims one after another', () => {
    const stages = [stage(0, ...Array(64).fill(10))];
    expect(scheduledTime({ threads: 64, stages }, { handOver: 0, region: 2 })).toBe(12);
    expect(scheduledTime({ threads: 64, stages }, { handOver: 1, region: 0 })).toBeGreaterThan(10 + 63);
    expect(scheduledTime({ threads: 1, stages }, { handOver: 1, region: 2 })).toBe(640);
  });

  test('records the tasks of the plan for that many threads', () => {
    const workload = { name: '', layer: shape(8, 2, 32), tokens: 64, past: 512 };
    const trial = new Trial(workload, typesOf('f16'), { threads: 1 });
    const [one, many] = [new Recording(trial, 1), new Recording(trial, 64)];
    one.run();
    many.run();
    trial.close();
    expect(many.tasks).toBeGreaterThan(4 * one.tasks);
    // A join of an hour is paid once by many threads, and never by one.
    const hoursOf = (recording: Recording) => recording.regionsMs({ handOver: 0, region: 3600 }) / 3600e3;
    expect([one, many].map(hoursOf).map(Math.round)).toEqual([0, 1]);
  });
});
