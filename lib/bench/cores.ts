// The benchmark's model of a machine with more cores.
import { addon } from '../addon.js';
import type { BenchOptions } from './options.js';
import { instructionPeak } from './peak.js';
import { lowestDecile, Recording } from './recording.js';
import { describeMachine, measureMachine } from './run.js';
import { figure, percent, startTable } from './table.js';
import { Trial } from './trial.js';
import { type Types, tokensRead, type Workload } from './workloads.js';

const NOTE = `A model, not a measurement: the real plan's tasks are timed on one core and scheduled on simulated ones.
It assumes that memory keeps up with the GB/s shown. Real times are given for the cores that there are.
Efficiency is the speed-up per core: of the parallel regions, and of the whole call with its serial part.`;

const TITLES = [
  'Workload     ',
  'KV       ',
  'Cores',
  'Tasks',
  'Model ms',
  'Serial ms',
  'Regions',
  'Whole call',
  'GB/s  ',
  'Real ms',
  'Model / real',
];

const PASS_MS = 500;
// Long enough for threads to wake, and short enough that a busy moment of the machine hits all alike.
const SLICE_MS = 5;

function interleave(actions: (() => void)[], passes: number): void {
  const repeat = (ms: number, action: () => void) => {
    for (const end = performance.now() + ms; performance.now() < end; ) action();
  };
  for (let pass = 0; pass < passes; pass++) {
    repeat(PASS_MS, () => {
      for (const action of actions) repeat(SLICE_MS, action);
    });
  }
}

function record(workload: Workload, types: Types, { cores = [], machine, passes }: BenchOptions) {
  const alone = new Trial(workload, types, { ...machine, threads: 1 });
  const real = cores
    .filter((threads) => threads <= machine.threads)
    .map((threads) => ({
      trial: threads === 1 ? alone : new Trial(workload, types, { ...machine, threads }),
      times: [] as number[],
    }));
  const recordings = cores.map((threads) => new Recording(alone, threads));
  for (const { trial } of real) trial.run();
  interleave(
    [
      ...real.map(
        ({ trial, times }) =>
          () =>
            void times.push(trial.run()),
      ),
      ...recordings.map((recording) => () => recording.run()),
    ],
    passes,
  );
  for (const { trial } of real) trial.close();
  const bytes = tokensRead(workload) * alone.bytesPerToken;
  return { recordings, realMs: real.map(({ times }) => lowestDecile(times)), kv: alone.kv, bytes };
}

export function modelCores(options: BenchOptions): void {
  const costs = addon.measureJoinCosts();
  const machine = measureMachine(options.machine);
  // How well the FMA peak itself scales with threads. Hyperthreads and falling clocks lower it, and the model
  // ignores both.
  const peakGain = machine.peak / instructionPeak({ ...options.machine, threads: 1 }, 'keys', 'f32');
  if (!options.json) {
    console.log(describeMachine(machine));
    console.log(`That peak is ${figure(peakGain)} times one thread's.`);
    console.log(
      `An empty region takes ${figure(costs.region * 1e9)} ns, and a cache line ${figure(costs.handOver * 1e9)} ns to change cores.`,
    );
    console.log(`\n${NOTE}\n`);
  }
  const print = options.json ? undefined : startTable(TITLES);
  const results = [];
  const rows = options.view.flatMap(([workloads, pairs]) =>
    workloads.flatMap((workload) => pairs.map((types) => ({ workload, types }))),
  );
  for (const { workload, types } of rows) {
    const { recordings, realMs, kv, bytes } = record(workload, types, options);
    const times = recordings.map((recording) => {
      const { threads: cores, tasks, serialMs: serial } = recording;
      return { cores, tasks, serial, modelled: serial + recording.regionsMs(costs) };
    });
    for (const [i, time] of times.entries()) {
      const [{ cores, tasks, serial, modelled }, one, real] = [time, times[0] ?? time, realMs[i]];
      const ofRegions = (one.modelled - one.serial) / (modelled - serial) / cores;
      const ofCall = one.modelled / modelled / cores;
      const gbps = bytes / modelled / 1e6;
      results.push({ workload: workload.name, kv, ...time, ofRegions, ofCall, gbps, real });
      print?.([
        workload.name,
        kv,
        cores,
        tasks,
        figure(modelled),
        figure(serial),
        percent(ofRegions),
        percent(ofCall),
        figure(gbps),
        ...(real === undefined ? [] : [figure(real), (modelled / real).toFixed(2)]),
      ]);
    }
  }
  if (options.json) console.log(JSON.stringify({ machine, peakGain, note: NOTE, costs, results }, null, 2));
}
