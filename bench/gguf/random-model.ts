// Writes a file with a model's shapes and random weights. README.md lists the models and the flags.
// Usage: tsx bench/gguf/random-model.ts MODEL FILE [--type NAME] [--blocks N] [--tokenizer OWNER/NAME]
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { borrowTokenizer } from './borrowed-tokenizer.js';
import { MIX_NAMES } from './random/mixes.js';
import { MODELS } from './random/shapes.js';
import { wordsOnly } from './random/weights.js';
import { writeRandomModel } from './random/write.js';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    type: { type: 'string', default: 'q4_0' },
    blocks: { type: 'string' },
    tokenizer: { type: 'string' },
  },
});
const [name, file] = positionals;
const shapes = MODELS[check.oneOf('the model', name, Object.keys(MODELS) as (keyof typeof MODELS)[])];
const path = check.string('the file', file);
const mix = check.oneOf('--type', values.type, MIX_NAMES);
if (shapes.architecture !== 'qwen35' && (values.blocks ?? values.tokenizer) !== undefined)
  throw new RangeError('--blocks and --tokenizer are only for qwen3.5-0.8b');
const most = shapes.blocks.length;
// The fourth block is the first with attention.
const count = values.blocks === undefined ? most : check.integer('--blocks', Number(values.blocks), 4, most);
const borrowed = values.tokenizer === undefined ? undefined : await borrowTokenizer(values.tokenizer);
const vocab = borrowed?.tokens.length ?? shapes.vocab;

await writeRandomModel(path, { ...shapes, vocab, blocks: shapes.blocks.slice(0, count) }, mix, {
  // node-llama-cpp needs a vocabulary. This is llama.cpp's stand-in for one.
  tokenizer: borrowed?.metadata ?? {
    'tokenizer.ggml.model': 'test',
    'tokenizer.ggml.tokens': Array.from({ length: vocab }, (_, token) => `token ${token}`),
  },
  output: borrowed && wordsOnly(shapes.width, borrowed.tokens),
});
