import { cpus } from 'node:os';
import { addon } from '../addon.js';
import { race } from './measure.js';
import type { BenchOptions } from './options.js';
import { instructionPeak, kernelPeak } from './peak.js';
import { figure, percent, startTable } from './table.js';
import { Trial } from './trial.js';
import { flopsOf, tokensRead } from './workloads.js';

export interface Machine {
  cpu: string;
  isa: string;
  threads: number;
  node: string;
  /** f32 FMA, in GFLOP/s. */
  peak: number;
  /** In GB/s. */
  bandwidth: number;
}

export function measureMachine({ isa, threads }: BenchOptions['machine']): Machine {
  return {
    cpu: cpus()[0]?.model ?? 'unknown CPU',
    isa,
    threads,
    node: process.version,
    peak: instructionPeak({ isa, threads }, 'keys', 'f32'),
    bandwidth: addon.measureBandwidth(isa, threads) / 1e9,
  };
}

export function describeRates({ peak, bandwidth }: Machine): string {
  return `FMA peak ${figure(peak)} GFLOP/s, memory ${figure(bandwidth)} GB/s`;
}

export function describeMachine(machine: Machine): string {
  const { cpu, isa, threads, node } = machine;
  return `${cpu}, ${isa}, ${threads} threads, Node ${node}: ${describeRates(machine)}`;
}

const TITLES = [
  'Workload     ',
  'KV       ',
  'Min ms',
  'Median',
  'Ratio',
  'GFLOP/s',
  'Of peak',
  'GB/s  ',
  'Of memory',
];

/** Prints the view's results, and returns them. */
export async function timeView(options: BenchOptions) {
  const machine = measureMachine(options.machine);
  if (!options.json) console.log(`${describeMachine(machine)}\n`);
  const print = options.json ? undefined : startTable(TITLES);
  const results = [];
  for (const [workloads, types] of options.view) {
    const trials = workloads.flatMap((workload) =>
      types.map((pair) => new Trial(workload, pair, options.machine)),
    );
    const timings = await race(trials, options.passes);
    for (const { contender, minimum, median } of timings) {
      const { workload, kv, kernel, bytesPerToken } = contender;
      const gflops = flopsOf(workload) / minimum / 1e6;
      const gbps = (tokensRead(workload) * bytesPerToken) / minimum / 1e6;
      const ratio = minimum / (timings[0]?.minimum ?? minimum);
      const [ofPeak, ofMemory] = [gflops / machine.peak, gbps / machine.bandwidth];
      const ofKernelPeak = gflops / kernelPeak(machine, workload, contender.types);
      results.push({
        workload: workload.name,
        kv,
        kernel,
        minimum,
        median,
        ratio,
        gflops,
        ofPeak,
        ofKernelPeak,
        gbps,
        ofMemory,
      });
      print?.([
        workload.name,
        kv,
        figure(minimum),
        figure(median),
        ratio.toFixed(2),
        figure(gflops),
        percent(ofKernelPeak),
        figure(gbps),
        percent(ofMemory),
      ]);
      contender.close();
    }
  }
  if (options.json) console.log(JSON.stringify({ machine, results }, null, 2));
  return { machine, results };
}
