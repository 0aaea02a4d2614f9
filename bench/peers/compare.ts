import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { race } from '../../lib/bench/measure.js';
import type { BenchOptions } from '../../lib/bench/options.js';
import { kernelPeak } from '../../lib/bench/peak.js';
import { describeMachine, describeRates, type Machine, measureMachine } from '../../lib/bench/run.js';
import { Trial } from '../../lib/bench/trial.js';
import { flopsOf, typesOf } from '../../lib/bench/workloads.js';
import { PEERS, Peer } from './peer.js';
import { printScores, startResults } from './report.js';
import { ERROR_LIMITS, rowsOf, type Size, TYPES_OF_SIZE } from './rows.js';
import { Sample } from './sample.js';
import type { Result, Row } from './score.js';

interface Comparison {
  machine: Machine;
  versions: Record<string, string>;
  /** Why each of the other peers cannot run on this machine. */
  absent: Record<string, string>;
  rows: Row[];
}

// For pagewise's threads to stop spinning. A peer waits for its own.
const PAUSE_MS = 20;
// A peer that takes this many times as long as another in its first pass cannot be the fastest.
const HOPELESS = 3;

async function runRow(sample: Sample, size: Size, peers: Peer[], options: BenchOptions): Promise<Row> {
  const { workload } = sample;
  const refusals: Row['refusals'] = {};
  const theirs = new Map<Peer, Result>();
  for (const peer of peers) {
    const reply = await peer.prepare(sample, size, options.machine.threads);
    if ('unsupported' in reply) refusals[peer.name] = reply.unsupported;
    else theirs.set(peer, reply);
  }
  const ours = new Map<Trial, Result>(
    TYPES_OF_SIZE[size].map((type) => {
      const error = sample.errorOf(type, options.machine);
      if (!(error < ERROR_LIMITS[size]))
        throw new Error(`pagewise's output in ${type} is wrong: its relative error is ${error}`);
      const result = { name: 'pagewise', setting: type, minimum: Number.NaN, error };
      return [new Trial(workload, typesOf(type), options.machine), result];
    }),
  );

  const limit = HOPELESS * Math.min(...Array.from(theirs.values(), ({ minimum }) => minimum));
  const hopeful = [...theirs].filter(([, { minimum }]) => minimum < limit);
  const results = new Map<Trial | Peer, Result>([...ours, ...hopeful]);
  for (const { contender, ...timing } of await race([...results.keys()], options.passes, PAUSE_MS))
    Object.assign(results.get(contender) ?? {}, timing);
  for (const [trial, result] of ours) {
    trial.close();
    const gflops = flopsOf(workload) / result.minimum / 1e6;
    result.ofLimit = gflops / kernelPeak(options.machine, workload, trial.types);
  }
  return {
    workload: workload.name,
    size,
    pagewise: [...ours.values()],
    peers: [...theirs.values()],
    refusals,
  };
}

export async function compare(options: BenchOptions): Promise<void> {
  const { rows, sizeless } = rowsOf(options.view);
  if (rows.size === 0) {
    const types = new Set(Object.values(TYPES_OF_SIZE).flat());
    throw new RangeError(`with --peers, --types must have one of ${[...types].join(', ')}`);
  }
  const machine = measureMachine(options.machine);
  const comparison: Comparison = { machine, versions: {}, absent: {}, rows: [] };
  // With --json the tables go to the other stream, since a run takes minutes.
  const log = options.json ? console.error : console.log;
  log(describeMachine(machine));

  const peers: Peer[] = [];
  const folder = mkdtempSync(join(tmpdir(), 'pagewise-peers-'));
  try {
    for (const [name, installation] of Object.entries(PEERS)) {
      const peer = await Peer.start(name, installation);
      if (peer instanceof Peer) {
        peers.push(peer);
        comparison.versions[name] = peer.version;
      } else comparison.absent[name] = peer.unsupported;
      log(peer instanceof Peer ? `${name} ${peer.version}` : `${name} is not run: ${peer.unsupported}`);
    }
    if (sizeless.size > 0) log(`Not compared, since no row has their size: ${[...sizeless].join(', ')}`);
    const printResults = startResults(log);
    for (const [workload, sizes] of rows) {
      const sample = new Sample(workload, folder);
      for (const size of sizes) {
        const row = await runRow(sample, size, peers, options);
        comparison.rows.push(row);
        printResults(row);
      }
    }
  } finally {
    for (const peer of peers) peer.close();
    rmSync(folder, { recursive: true });
  }
  const versions = Object.entries(comparison.versions).map((peer) => peer.join(' '));
  const absent = Object.keys(comparison.absent).join(', ') || 'none';
  const method = `Least of ${options.passes} passes, with ${versions.join(', ')}. Not run: ${absent}.`;
  printScores(comparison.rows, log, `${method} ${describeRates(machine)}.`);
  if (options.json) console.log(JSON.stringify(comparison, null, 2));
}
