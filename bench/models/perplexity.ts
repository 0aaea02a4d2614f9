// A file's perplexity in pagewise and in llama-perplexity, on the same tokens and positions. README.md describes it.
import { mkdtemp, open, rm } from 'node:fs/promises';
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
import { runProgram } from './program.js';

const MOST_PERCENT = 0.5;
/** So many chunks advance together, a token in each pass, and share its read of the weights. */
const TOGETHER = 8;

const { values } = parseArgs({
  options: {
    model: { type: 'string' },
    text: { type: 'string' },
    'llama-perplexity': { type: 'string' },
    chunks: text('8'),
    context: text('512'),
    threads: text(String(capabilities().cores)),
  },
});
const path = check.string('--model', values.model);
const textPath = check.string('--text', values.text);
const program = check.string('--llama-perplexity', values['llama-perplexity']);
const context = check.integer('--context', Number(values.context), 4);
const threads = count('--threads', values.threads);

/** A file of logits starts with `_logits_`, the context, the vocabulary's size, the chunks, and their tokens. */
async function readChunks(file: string): Promise<Int32Array[]> {
  await using handle = await open(file);
  const read = async (length: number) => (await handle.read(new Int32Array(length), 0, 4 * length)).buffer;
  const [, , length = 0, , chunks = 0] = await read(5);
  const tokens = await read(chunks * length);
  return Array.from({ length: chunks }, (_, i) => tokens.subarray(i * length, (i + 1) * length));
}

async function runLlama(): Promise<{ perplexity: number; chunks: Int32Array[] }> {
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
    return { perplexity: find(/Final estimate: PPL = ([\d.]+)/).value, chunks: await readChunks(logits) };
  } finally {
    await rm(folder, { recursive: true });
  }
}

/** The log-probabilities of the tokens that llama-perplexity scores: those after the middle one of each chunk. */
async function runPagewise(chunks: Int32Array[]): Promise<number[]> {
  await using model = await loadModel(path, { threads, maxBytes: 'auto' });
  const { addsBos, bosToken } = model.tokenizer?.info ?? {};
  if (addsBos && bosToken !== undefined) for (const chunk of chunks) chunk[0] = bosToken;
  const logprobs: number[] = [];
  for (let first = 0; first < chunks.length; first += TOGETHER) {
    for (let at = (context >> 1) + 1; at < context; at++) {
      const scoring = chunks.slice(first, first + TOGETHER).map(async (chunk) => {
        const logits = await model.logits(chunk.subarray(0, at));
        return logSoftmax(logits)[chunk[at] ?? -1] ?? Number.NaN;
      });
      logprobs.push(...(await Promise.all(scoring)));
    }
  }
  return logprobs;
}

const { perplexity: theirs, chunks } = await runLlama();
const logprobs = await runPagewise(chunks);
const ours = Math.exp(-logprobs.reduce((sum, logprob) => sum + logprob) / logprobs.length);
const percent = 100 * (ours / theirs - 1);
startRecording(
  'models-perplexity',
  [
    'File'.padEnd(basename(path).length),
    ['Tokens scored', '{,}'],
    ['llama.cpp', '{4}'],
    ['pagewise', '{4}'],
    ['Difference', '{2}%'],
    ['Target     ', '{1}% {}'],
  ],
  `The text is ${basename(textPath)}, in ${chunks.length} chunks of ${context} tokens.`,
)([
  basename(path),
  logprobs.length,
  theirs,
  ours,
  percent,
  [MOST_PERCENT, verdict(Math.abs(percent) <= MOST_PERCENT)],
]);
