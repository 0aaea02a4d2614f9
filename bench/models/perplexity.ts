// A file's perplexity in pagewise and in llama-perplexity, on the same tokens and positions. README.md describes it.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { capabilities } from '../../lib/index.js';
import { count, text } from '../flags.js';
import { logSoftmax } from '../log-softmax.js';
import { startRecording } from '../results/recorder.js';
import { verdict } from '../verdict.js';
import { loadModel } from './built.js';
import { readLogitsFile } from './logits-file.js';
import { runProgram } from './program.js';

const MOST_PERCENT = 0.5;
/** So many chunks advance together, a token in each pass, and share its read of the weights. */
const TOGETHER = 8;

const { values } = parseArgs({
  options: {
    model: { type: 'string' },
    text: { type: 'string' },
    'llama-perplexity': { type: 'string' },
    chunks: text('16'),
    context: text('512'),
    threads: text(String(capabilities().cores)),
  },
});
const path = check.string('--model', values.model);
const textPath = check.string('--text', values.text);
const program = check.string('--llama-perplexity', values['llama-perplexity']);
const context = check.integer('--context', Number(values.context), 4);
const threads = count('--threads', values.threads);

/** The position of the first token that llama-perplexity scores in a chunk. It scores all the later ones too. */
const FIRST_SCORED = (context >> 1) + 1;

async function runLlama() {
  const folder = await mkdtemp(join(tmpdir(), 'pagewise-perplexity-'));
  try {
    const logits = join(folder, 'logits');
    const sizes = ['-c', context, '-b', context, '--chunks', count('--chunks', values.chunks), '-t', threads];
    const { find } = await runProgram(program, [
      '-m',
      path,
      '-f',
      textPath,
      ...sizes,
      '--save-all-logits',
      logits,
    ]);
    return {
      perplexity: find(/Final estimate: PPL = ([\d.]+)/).value,
      ...(await readLogitsFile(logits, FIRST_SCORED)),
    };
  } finally {
    await rm(folder, { recursive: true });
  }
}

/** The log-probability of each scored token, chunk by chunk. */
async function runPagewise(chunks: Int32Array[]): Promise<number[]> {
  await using model = await loadModel(path, { threads, maxBytes: 'auto' });
  const { addsBos, bosToken } = model.tokenizer?.info ?? {};
  if (addsBos && bosToken !== undefined) for (const chunk of chunks) chunk[0] = bosToken;
  const logprobs = chunks.map((): number[] => []);
  for (let first = 0; first < chunks.length; first += TOGETHER) {
    for (let at = FIRST_SCORED; at < context; at++) {
      const scoring = chunks.slice(first, first + TOGETHER).map(async (chunk, i) => {
        const logits = await model.logits(chunk.subarray(0, at));
        logprobs[first + i]?.push(logSoftmax(logits)[chunk[at] ?? -1] ?? Number.NaN);
      });
      await Promise.all(scoring);
    }
  }
  return logprobs.flat();
}

const mean = (values: number[]): number => values.reduce((sum, value) => sum + value) / values.length;

const theirs = await runLlama();
const logprobs = await runPagewise(theirs.chunks);
const perplexity = Math.exp(-mean(logprobs));
const percent = 100 * (perplexity / theirs.perplexity - 1);
// Both engines round their activations, each in its own way, so even a single token's score differs.
const gaps = logprobs.map(
  (logprob, i) => Math.max(logprob, theirs.floors[i] ?? 0) - (theirs.logprobs[i] ?? 0),
);
const standardError = Math.sqrt((mean(gaps.map((gap) => gap ** 2)) - mean(gaps) ** 2) / gaps.length);

const print = startRecording(
  'models-perplexity',
  [
    'File'.padEnd(basename(path).length),
    ['Tokens scored', '{,}'],
    ['llama.cpp', '{4}'],
    ['pagewise', '{4}'],
    ['Difference', '{2}%'],
    ['Its standard error', '{2}%'],
    ['Target     ', '{1}% {}'],
  ],
  `The text is ${basename(textPath)}, in ${theirs.chunks.length} chunks of ${context} tokens.`,
);
const target = [MOST_PERCENT, verdict(Math.abs(percent) <= MOST_PERCENT)];
print([basename(path), logprobs.length, theirs.perplexity, perplexity, percent, 100 * standardError, target]);
