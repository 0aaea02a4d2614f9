// An agent's recorded replies, decoded with and without speculation. README.md describes it. Exits with 1 if a
// target is missed.
import { basename } from 'node:path';
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { loadModel, type Tokenizer } from '../../lib/gguf/index.js';
import { capabilities } from '../../lib/index.js';
import { FILE_NAMES, FILES, type FileName, prepareFile } from '../models/files.js';
import { startRecording } from '../results/recorder.js';
import { verdict } from '../verdict.js';
import { openForced } from './forced-model.js';
import { readTranscript } from './transcript.js';

const TARGETS: Partial<Record<FileName, number>> = { q4_k_m: 1.3, qwen: 1.2, experts: 0.97 };

const text = (fallback: string) => ({ type: 'string', default: fallback }) as const;
const { values } = parseArgs({
  options: {
    transcript: { type: 'string' },
    tokenizer: text('HuggingFaceTB/SmolLM2-135M-Instruct'),
    files: text('build-bench'),
    rows: text(Object.keys(TARGETS).join()),
    passages: text('32'),
    length: text('64'),
    context: text('16384'),
    threads: text(`${capabilities().cores}`),
  },
});
const count = (name: 'passages' | 'length' | 'context' | 'threads') =>
  check.integer(`--${name}`, Number(values[name]), 1);
const path = check.string('--transcript', values.transcript);

async function read() {
  await using model = await loadModel(values.tokenizer);
  return await readTranscript(path, model.tokenizer as Tokenizer);
}
const { tokens, distinct, written } = await read();

/** Evenly spaced over all that the model wrote. Each ends with its reply, if not before. */
const passages = Array.from({ length: count('passages') }, (_, i) => {
  const first = Math.floor(((i + 0.5) * written.length) / count('passages'));
  const start = written[first] as number;
  const places = written
    .slice(first, first + count('length'))
    .filter((place, step) => place === start + step);
  // The first token comes from the prompt's pass, and is not timed.
  return {
    prompt: tokens.slice(Math.max(0, start - 1 - count('context')), start - 1),
    reply: tokens.slice(start - 1, start + places.length),
  };
});
const timed = passages.reduce((sum, { reply }) => sum + reply.length - 1, 0);

const print = startRecording(
  'speculation-transcript',
  [
    'File                    ',
    'Without',
    'With   ',
    ['Tokens a pass', '{2}'],
    ['Times as fast      ', '{2}× ({2}) {}'],
  ],
  `Tokens a second on ${timed} of the ${written.length.toLocaleString('en-US')} tokens that the agent wrote in ${basename(path)}, in ${passages.length} passages.`,
);
for (const name of values.rows.split(',').map((row) => check.oneOf('--rows', row, FILE_NAMES))) {
  await using model = await openForced(await prepareFile(values.files, name), count('threads'));
  if (distinct > model.vocabSize)
    throw new RangeError(`the transcript has ${distinct} distinct tokens, and ${name} ${model.vocabSize}`);
  const total = { off: 0, on: 0, passes: 0 };
  // The first pass packs the weights.
  await model.write([0], [0, 0], false);
  for (const [i, { prompt, reply }] of passages.entries()) {
    for (const speculate of [i % 2 === 0, i % 2 === 1]) {
      const { seconds, passes } = await model.write(prompt, reply, speculate);
      total[speculate ? 'on' : 'off'] += seconds;
      if (speculate) total.passes += passes;
    }
  }
  const [gain, target] = [total.off / total.on, TARGETS[name]];
  print([
    FILES[name][0],
    timed / total.off,
    timed / total.on,
    timed / total.passes,
    target ? [gain, target, verdict(gain >= target)] : gain,
  ]);
}
