import { race, type Timing } from '../../lib/bench/measure.js';
import type { BenchOptions } from '../../lib/bench/options.js';
import { describeMachine, type Machine, measureMachine } from '../../lib/bench/run.js';
import { figure, percent, startTable } from '../../lib/bench/table.js';
import { Trial } from '../../lib/bench/trial.js';
import { flopsOf, tokensRead } from '../../lib/bench/workloads.js';
import { PEERS, Peer } from './peer.js';

export interface Comparison {
  machine: Machine;
  versions: Record<string, string>;
  rows: {
    workload: string;
    kv: string;
    pagewise: Timing;
    /** Of the FMA peak or of memory bandwidth, whichever is nearer. */
    ofLimit: number;
    peers: Record<string, Timing>;
    /** The fastest peer's time over ours. */
    speedUp: number;
  }[];
}

// After a call, ggml's threads spin for longer than 100 ms, which would take a core from whoever is next.
const PAUSE_MS = 400;

const cell = (timing: Timing | undefined): string =>
  timing ? `${figure(timing.minimum)} (${figure(timing.median)})` : '';

export async function compare(options: BenchOptions): Promise<void> {
  const machine = measureMachine(options.machine);
  const peers = await Promise.all(Object.entries(PEERS).map(([name, module]) => Peer.start(name, module)));
  const result: Comparison = {
    machine,
    versions: Object.fromEntries(peers.map(({ name, version }) => [name, version])),
    rows: [],
  };
  // With --json the table goes to the other stream, since a run takes minutes.
  const log = options.json ? console.error : console.log;
  log(
    `${describeMachine(machine)}\n${peers.map(({ name, version }) => `${name} ${version}`).join('; ')}\n\nMinimum (median) ms\n`,
  );
  const names = ['pagewise', ...Object.keys(PEERS)].map((name) => name.padEnd(15));
  const print = startTable(['Workload     ', 'KV       ', ...names, 'Of limit', 'Speed-up'], log);
  try {
    for (const [workloads, pairs] of options.view) {
      for (const [workload, types] of workloads.flatMap((one) => pairs.map((pair) => [one, pair] as const))) {
        const able: Peer[] = [];
        for (const peer of peers) if (await peer.prepare(workload, types, machine.threads)) able.push(peer);
        const trial = new Trial(workload, types, options.machine);
        const [pagewise, ...others] = (
          await race<Trial | Peer>([trial, ...able], options.passes, PAUSE_MS)
        ).map(({ minimum, median }) => ({ minimum, median }));
        trial.close();
        if (pagewise === undefined) continue;
        const timings = Object.fromEntries(others.map((timing, i) => [able[i]?.name, timing]));
        const limit =
          Math.max(
            flopsOf(workload) / machine.peak,
            (tokensRead(workload) * trial.bytesPerToken) / machine.bandwidth,
          ) / 1e6;
        const row = {
          workload: workload.name,
          kv: trial.kv,
          pagewise,
          ofLimit: limit / pagewise.minimum,
          peers: timings,
          speedUp: Math.min(...others.map(({ minimum }) => minimum)) / pagewise.minimum,
        };
        result.rows.push(row);
        print([
          row.workload,
          row.kv,
          cell(pagewise),
          ...peers.map(({ name }) => cell(timings[name])),
          percent(row.ofLimit),
          `${row.speedUp.toFixed(2)}×`,
        ]);
      }
    }
  } finally {
    for (const peer of peers) peer.close();
  }
  if (options.json) console.log(JSON.stringify(result, null, 2));
}
