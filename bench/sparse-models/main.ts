// Sparse GGUF models on a long context, beside llama.cpp. bench/README.md says what is measured.
// Flags: --files FOLDER, --models LIST, --llama FOLDER_OF_ITS_LIBRARIES, --passes N, --depth N, --threads N
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { findLibraries } from '../../lib/gguf/libraries.js';
import { capabilities } from '../../lib/index.js';
import { choices, count, text } from '../flags.js';
import { Child } from '../gguf/child.js';
import { keptFile } from '../models/files.js';
import { ROOT } from '../results/files.js';
import { startRecording } from '../results/recorder.js';
import { verdict } from '../verdict.js';
import type { Subject } from './pagewise.js';
import { SPARSE_MODELS } from './shapes.js';
import type { Run, Task } from './task.js';

const NAMES = Object.keys(SPARSE_MODELS) as (keyof typeof SPARSE_MODELS)[];
const [PROMPT, REPLY] = [256, 32];
const SCRATCH_DEPTHS = [8000, 128_000];

const { values } = parseArgs({
  options: {
    files: text('build-bench'),
    models: text(NAMES.join()),
    llama: { type: 'string' },
    passes: text('2'),
    depth: text('32000'),
    threads: text(String(capabilities().cores)),
  },
});
const [passes, depth] = [count('--passes', values.passes), count('--depth', values.depth)];
const threads = count('--threads', values.threads);
const tasks = [];
for (const name of choices('--models', values.models, NAMES)) {
  const { title, shapes, longer } = SPARSE_MODELS[name];
  const path = await keptFile(values.files, name, shapes, 'q4_k_m');
  const longerPath = longer && (await keptFile(values.files, `${name}-longer`, longer, 'q4_k_m'));
  tasks.push({ title, longerPath, task: { path, threads, depth, prompt: PROMPT, reply: REPLY } });
}

const peer = join(values.files, 'sparse-peer');
const sources = ['bench/sparse-models/peer.cpp', 'native/llama/library.cpp'].map((file) => join(ROOT, file));
execFileSync('c++', ['-std=c++20', '-O1', `-I${join(ROOT, 'native')}`, ...sources, '-ldl', '-o', peer]);
const { folder, files } =
  values.llama === undefined
    ? findLibraries()
    : { folder: values.llama, files: ['libggml-base.so', 'libggml.so', 'libllama.so'] };

function runPeer({ path, threads, depth, prompt, reply }: Task): Run {
  const args = [path, threads, depth, prompt, reply, folder, ...files].map(String);
  return JSON.parse(execFileSync(peer, args, { encoding: 'utf8' }));
}

async function runOurs(task: Task): Promise<Run> {
  const child = new Child<Subject>(new URL('pagewise.ts', import.meta.url));
  return child.call('run', task).finally(() => child.close());
}

const RATIO = '{2}× ({2} {})';
const printRates = startRecording(
  'sparse-models',
  [
    'Shape'.padEnd(18),
    'Prefill: llama.cpp',
    'pagewise',
    ['Prefill ratio'.padEnd(20), RATIO],
    'Decode: llama.cpp',
    'pagewise',
    ['Decode ratio', RATIO],
  ],
  `Tokens a second on a prompt of ${PROMPT} and a reply of ${REPLY} after ${depth.toLocaleString('en-US')} tokens, the best of ${passes} runs.`,
);
for (const { title, task, longerPath } of tasks) {
  const pairs: [theirs: Run, ours: Run][] = [];
  while (pairs.length < passes) {
    const [theirs, ours] = [runPeer(task), await runOurs(task)];
    if (longerPath) ours.prefill = (await runOurs({ ...task, path: longerPath, reply: 1 })).prefill;
    pairs.push([theirs, ours]);
  }
  const cells = (['prefill', 'decode'] as const).flatMap((rate) => {
    const best = (side: 0 | 1) => Math.max(...pairs.map((pair) => pair[side][rate]));
    return [best(0), best(1), [best(1) / best(0), 2, verdict(best(1) >= 2 * best(0))]];
  });
  printRates([title, ...cells]);
}

const printScratch = startRecording('sparse-models-scratch', [
  'Shape'.padEnd(18),
  ['llama.cpp at 8000, MiB', '{0}'],
  ['At 128,000', '{0}'],
  ['pagewise at 8000', '{0}'],
  ['At 128,000', '{0}'],
  ['Its growth', '{0} (64 {})'],
]);
for (const { title, task } of tasks) {
  const theirs = SCRATCH_DEPTHS.map((depth) => runPeer({ ...task, depth, prompt: 0 }).scratchMebibytes);
  const ours = [];
  for (const depth of SCRATCH_DEPTHS)
    ours.push((await runOurs({ ...task, depth, reply: 1 })).scratchMebibytes);
  const [short = 0, long = 0] = ours;
  printScratch([title, ...theirs, short, long, [long - short, verdict(long - short < 64)]]);
}
