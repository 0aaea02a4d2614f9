// Whole models in pagewise, llama.cpp and ik_llama.cpp. README.md describes it. Exits with 1 if a target is missed.
import { cpus, loadavg } from 'node:os';
import { capabilities } from '../../lib/index.js';
import { annotate } from '../results/recorder.js';
import { batchTable } from './batch.js';
import { bestOf, type Engine, type Run, type Task } from './engine.js';
import { FILE_NAMES, FILES, type FileName, prepareFile } from './files.js';
import { flags } from './flags.js';
import { pagewise } from './pagewise.js';
import { commits, ikLlama, llamaCpp } from './peers.js';
import { printFootprints, type Row, startSpeeds, TARGETS } from './report.js';

const TARGETED_DEPTH = 30_000;

const engines = { 'llama.cpp': llamaCpp(flags.llamaBench), ik: ikLlama(flags.ikBench), pagewise };
const { prompt, reply, repetitions, threads, depth } = flags;

async function taskFor(name: FileName): Promise<Task> {
  return { path: await prepareFile(flags.folder, name), prompt, reply, repetitions, threads };
}

let turn = 0;

/** Each pass starts with another engine, so that drift favours none. */
async function inTurns(
  title: string,
  passes: number,
  measure: (engine: Engine) => Promise<Run>,
): Promise<Row> {
  const runs: Row['runs'] = {};
  for (let pass = 0; pass < passes; pass++) {
    const first = turn++ % flags.engines.length;
    for (const name of [...flags.engines.slice(first), ...flags.engines.slice(0, first)])
      runs[name] = bestOf([runs[name] ?? [], await measure(engines[name])].flat());
  }
  return { title, runs };
}

function versions(): string {
  const peers = Object.entries({ 'llama.cpp': flags.llamaBench, 'ik_llama.cpp': flags.ikBench });
  return peers.flatMap(([name, path]) => (path ? `${name} is at ${commits.get(path)}.` : [])).join(' ');
}

console.log(
  `${cpus()[0]?.model}, ${capabilities().isa}, ${threads} threads, load ${loadavg()[0]?.toFixed(1)}`,
);

if (flags.short.length > 0) {
  const method = `Tokens a second on a prompt of ${prompt} and a reply of ${reply}, the best of ${flags.passes} × ${repetitions} runs.`;
  console.log(`\n${method}\n`);
  const table = startSpeeds('models');
  const rows: Row[] = [];
  for (const name of flags.short) {
    const task = await taskFor(name);
    const row = await inTurns(FILES[name][0], flags.passes, (engine) => engine.short(task));
    rows.push(row);
    table.row(row, TARGETS.row);
  }
  table.means(rows, rows.length === FILE_NAMES.length ? TARGETS.mean : undefined);
  annotate('models', `${method} ${versions()}`);
  console.log();
  printFootprints(rows);
}

if (flags.batch) {
  console.log(`\n${FILES.q4_k_m[0]}, in pagewise\n`);
  await batchTable(await taskFor('q4_k_m'), flags.passes * repetitions);
}

if (flags.deep) {
  // There is only one run, so its reply is longer.
  const task = { ...(await taskFor('qwen')), reply: 2 * reply };
  const method = `Tokens a second on a prompt of ${depth.toLocaleString('en-US')} and a reply of ${task.reply} after it, in one run.`;
  console.log(`\n${method}\n`);
  const row = await inTurns(FILES.qwen[0], 1, (engine) => engine.deep(task, depth));
  startSpeeds('models-deep').row(row, depth === TARGETED_DEPTH ? TARGETS.deep : undefined);
  annotate('models-deep', `${method} ${versions()}`);
}
