// A GGUF model's perplexity on a text in each KV type, and how far its predictions move from those with an f32 cache.
import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import * as check from '../lib/checks.js';
import { loadModel } from '../lib/gguf/index.js';
import { KV_TYPES, type KvType } from '../lib/layer-types.js';
import { logSoftmax } from './log-softmax.js';
import { startRecording } from './results/recorder.js';

const { values: flags } = parseArgs({
  options: {
    model: { type: 'string', default: 'HuggingFaceTB/SmolLM2-135M-Instruct' },
    text: { type: 'string', default: 'test/fixtures/recording/text.txt' },
    tokens: { type: 'string', default: '1024' },
  },
});
const mostTokens = check.integer('--tokens', Number(flags.tokens), 2);
const text = readFileSync(flags.text, 'utf8');

/** Each token after the first, with the log-probabilities that the model gave in its place. */
async function* predictions(type: KvType): AsyncGenerator<[token: number, logprobs: Float32Array]> {
  const model = await loadModel(flags.model, { keyType: type, valueType: type, threads: 1 });
  try {
    if (!model.tokenizer) throw new Error(`${flags.model} has no tokenizer`);
    const tokens = [...(await model.tokenizer.encode(text, { addSpecial: true }))].slice(0, mostTokens);
    for (const [i, token] of tokens.entries()) {
      if (i > 0) yield [token, logSoftmax(await model.logits(tokens.slice(0, i)))];
    }
  } finally {
    await model.close();
  }
}

const print = startRecording('kv-perplexity', [
  'KV  ',
  ['Perplexity', '{3}'],
  ['KL divergence from f32', '{e}'],
]);
const exact: Float32Array[] = [];
for (const type of ['f32', ...KV_TYPES.filter((other) => other !== 'f32')] as const) {
  let [count, surprise, divergence] = [0, 0, 0];
  for await (const [token, logprobs] of predictions(type)) {
    exact[count] ??= logprobs;
    surprise -= logprobs[token] ?? Number.NaN;
    for (const [i, wanted] of exact[count++]?.entries() ?? [])
      divergence += Math.exp(wanted) * (wanted - (logprobs[i] ?? Number.NaN));
  }
  print([type, Math.exp(surprise / count), divergence / count]);
}
