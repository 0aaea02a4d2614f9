import { readFileSync } from 'node:fs';
import { test as anyTest, expect } from 'vitest';
import { quantizeQ8 } from '../../lib/gguf/convert/quantize.js';
import { F32, openEngine, test } from '../gguf/support/engine.js';
import { relativeError } from '../support/numbers.js';
import {
  BYTE_LEVEL,
  CHATML,
  checkpoint,
  converted,
  SENTENCE_PIECE,
  toJson,
  toSafetensors,
} from './support/checkpoint.js';
import { referenceLogits } from './support/llama.js';

const PROMPT = Array.from({ length: 40 }, (_, i) => (37 * i) % 260);
/** No row is whole blocks, so every weight stays in f32. */
const UNQUANTISED = {
  hidden_size: 48,
  intermediate_size: 40,
  num_attention_heads: 3,
  num_key_value_heads: 1,
};
/** Over 64 positions the pairs make 10.2, 4.3, 1.8, 0.76... turns, so only the third is between 1 and 4. */
const LLAMA3 = {
  rope_type: 'llama3',
  factor: 8,
  low_freq_factor: 1,
  high_freq_factor: 4,
  original_max_position_embeddings: 64,
};
const THIRD_PAIR_KEEPS = ((64 * 1000 ** -0.25) / (2 * Math.PI) - 1) / 3;
const LLAMA3_SLOWDOWNS = [1, 1, 1 / (THIRD_PAIR_KEEPS + (1 - THIRD_PAIR_KEEPS) / 8), 8, 8, 8, 8, 8];
const GRANITE = {
  model_type: 'granite',
  attention_multiplier: 0.4,
  embedding_multiplier: 12,
  residual_multiplier: 0.3,
  logits_scaling: 4,
};
const GRANITE4 = {
  ...GRANITE,
  model_type: 'granitemoehybrid',
  layer_types: ['attention', 'attention'],
  position_embedding_type: 'rope',
  num_local_experts: 0,
  shared_intermediate_size: 56,
};
const SMOLLM3 = { model_type: 'smollm3', num_hidden_layers: 5, no_rope_layers: [1, 1, 1, 0, 1] };

// Q8_0 rounds each weight, and llama.cpp each activation, by up to 1/254 of its block's largest, in 15 products.
test.each([
  ['in Q8_0', {}, [], 0.04],
  ['with tied embeddings', { ...UNQUANTISED, tie_word_embeddings: true }, [], 1e-5],
  ['with biases', { ...UNQUANTISED, attention_bias: true, mlp_bias: true }, [], 1e-5],
  ["with Llama 3's RoPE", { ...UNQUANTISED, rope_scaling: LLAMA3 }, LLAMA3_SLOWDOWNS, 1e-5],
  [
    'with linear RoPE',
    { ...UNQUANTISED, rope_scaling: { type: 'linear', factor: 2 } },
    Array(8).fill(2),
    1e-5,
  ],
  ['as Mistral', { ...UNQUANTISED, model_type: 'mistral', sliding_window: null }, [], 1e-5],
  ['as Granite 3', { ...UNQUANTISED, ...GRANITE, attention_bias: true, mlp_bias: true }, [], 1e-5],
  ['as Granite 4', { ...UNQUANTISED, ...GRANITE4 }, [], 1e-5],
  [
    "as Granite 4 with Llama 3's RoPE",
    { ...UNQUANTISED, ...GRANITE4, rope_scaling: LLAMA3 },
    LLAMA3_SLOWDOWNS,
    1e-5,
  ],
  ['as SmolLM3', { ...UNQUANTISED, ...SMOLLM3 }, [], 1e-5],
])('a Llama %s gives the logits of its checkpoint', async (_, config, slowdowns, tolerance) => {
  const model = checkpoint({ config });
  const engine = await openEngine(await converted(model.files), F32);
  expect(relativeError(await engine.cold(PROMPT), referenceLogits(model, PROMPT, slowdowns))).toBeLessThan(
    tolerance,
  );
});

anyTest('the same values give the same file, however they are saved', async () => {
  const { files, weights, config } = checkpoint();
  const expected = readFileSync(await converted(files));
  const { rope_theta, ...rest } = config;
  const spare = new Map(weights).set('model.layers.0.self_attn.rotary_emb.inv_freq', {
    shape: [8],
    values: new Float32Array(8),
  });
  const merges = BYTE_LEVEL.model.merges.map((merge) => merge.split(' '));
  const changes: [string, Buffer][] = [
    ['model.safetensors', toSafetensors(weights, 'F32')],
    ['model.safetensors', toSafetensors(weights, 'F16')],
    ['model.safetensors', toSafetensors(spare)],
    ['config.json', Buffer.from(`\uFEFF${JSON.stringify(config, null, 2).replaceAll('\n', '\r\n')}`)],
    ['config.json', toJson({ ...rest, rope_parameters: { rope_type: 'default', rope_theta } })],
    ['tokenizer.json', toJson({ ...BYTE_LEVEL, model: { ...BYTE_LEVEL.model, merges } })],
    [
      'tokenizer_config.json',
      toJson({
        eos_token: { content: '<|im_end|>' },
        chat_template: [
          { name: 'tool_use', template: '' },
          { name: 'default', template: CHATML },
        ],
      }),
    ],
  ];
  for (const [index, [name, bytes]] of changes.entries()) {
    expect(
      readFileSync(await converted(new Map(files).set(name, bytes))).equals(expected),
      `change ${index}`,
    ).toBe(true);
  }
});

anyTest.each([
  // Halves go away from zero.
  [127, [2.5, -2.5, 0.49999997, -0.5], 0x3c00, [3, -3, 0, -1]],
  // The scale goes to the nearest f16, and to the even one in a tie.
  [127 * (1 + 2 ** -11), [], 0x3c00, []],
  [127 * (1 + 3 * 2 ** -11), [], 0x3c02, []],
  [127 * (2 - 2 ** -11), [], 0x4000, []],
  [127 * 3 * 2 ** -24, [], 3, []],
])('Q8_0 rounds a block whose largest value is %d', (largest, others, scale, codes) => {
  const block = new Float32Array(64);
  block.set([-largest, ...others]);
  const expected = new Int8Array(68);
  expected.set([scale & 0xff, scale >> 8, -127, ...codes]);
  expect(new Int8Array(quantizeQ8(block, 'block').buffer)).toEqual(expected);
});

test('a byte-level tokenizer keeps its merges, splitting, special tokens and template', async () => {
  const { files } = checkpoint({ settings: { bos_token: '<|im_start|>' } });
  files.set('chat_template.jinja', Buffer.from('the file wins'));
  files.set('generation_config.json', toJson({ eos_token_id: [261, 7] }));
  const { tokenizer } = await openEngine(await converted(files));
  const tokens = tokenizer.encode('<|im_start|>12 the é', { parseSpecial: true, addSpecial: true });
  expect([...tokens]).toEqual([260, 49, 50, 258, 32, 0xc3, 0xa9]);
  expect(tokenizer.info).toMatchObject({
    chatTemplate: 'the file wins',
    bosToken: 260,
    eosToken: 261,
    addsBos: false,
  });
  expect(tokenizer.info.stopTokens.toSorted()).toEqual([261, 7]);
});

test.each([
  [true, [259]],
  [false, [49, 50]],
])(
  "with Llama 3's splitting and ignore_merges %s, a token that no merge makes is %j",
  async (ignore_merges, ids) => {
    const Regex = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
    const pretokenizers = [
      // Llama 3 writes the step in the first way, and Granite in the second.
      {
        type: 'Split',
        pattern: { Regex },
        ...(ignore_merges ? { behavior: 'Isolated' } : { behavior: 'Removed', invert: true }),
      },
      { type: 'ByteLevel', use_regex: false },
    ];
    const files = withTokenizer({
      pre_tokenizer: { type: 'Sequence', pretokenizers },
      model: { ...BYTE_LEVEL.model, merges: ['h e'], ignore_merges },
    });
    const { tokenizer } = await openEngine(await converted(files));
    expect([...tokenizer.encode('12', { parseSpecial: true, addSpecial: true })]).toEqual(ids);
  },
);

test('the sampling that a repository recommends is kept', async () => {
  const recommended = { temperature: 0.5, top_k: 20, top_p: 0.75, suppress_tokens: [7] };
  const files = checkpoint().files.set('generation_config.json', toJson(recommended));
  const { tokenizer } = await openEngine(await converted(files));
  expect(tokenizer.sampling).toEqual({ temperature: 0.5, topK: 20, topP: 0.75, suppressedTokens: [7] });
});

test("a SentencePiece tokenizer merges in its file's order, and falls back on bytes", async () => {
  const { files } = checkpoint({
    tokenizer: SENTENCE_PIECE,
    settings: { bos_token: '<s>', eos_token: '</s>' },
  });
  const { tokenizer } = await openEngine(await converted(files));
  const tokens = tokenizer.encode('abc ab!</s>', { parseSpecial: true, addSpecial: true });
  expect([...tokens]).toEqual([1, 259, 260, 264, 259, 263, 3 + 0x21, 2]);
});

const withConfig = (config: object) => checkpoint({ config }).files;
const withTokenizer = (changes: object) => checkpoint({ tokenizer: { ...BYTE_LEVEL, ...changes } }).files;
const withFile = (name: string, change: (bytes: Buffer) => Buffer | string) => {
  const { files } = checkpoint();
  return files.set(name, Buffer.from(change(files.get(name))));
};
const replacing = (name: string, from: string, to: string) =>
  withFile(name, (bytes) => Buffer.from(bytes.toString('latin1').replace(from, to), 'latin1'));

anyTest.each([
  [/hidden_act is 'gelu'/, withConfig({ hidden_act: 'gelu' })],
  [/sliding_window is 4096/, withConfig({ model_type: 'mistral' })],
  [/rope_type is 'yarn'/, withConfig({ rope_scaling: { rope_type: 'yarn', factor: 2 } })],
  [
    /layer_types\[1\] is 'linear_attention'/,
    withConfig({ ...GRANITE4, layer_types: ['attention', 'mamba'] }),
  ],
  [/num_local_experts is 4/, withConfig({ ...GRANITE4, num_local_experts: 4 })],
  [/position_embedding_type is 'nope'/, withConfig({ ...GRANITE4, position_embedding_type: 'nope' })],
  [/logits_scaling must be a positive number/, withConfig({ ...GRANITE, logits_scaling: 0 })],
  [/no_rope_layers is .*every 4th layer/, withConfig({ ...SMOLLM3, no_rope_layers: [1, 0, 1, 0, 1] })],
  [/rope_type is 'llama3'/, withConfig({ ...SMOLLM3, rope_scaling: LLAMA3 })],
  [/mlp_bias is true/, withConfig({ ...SMOLLM3, mlp_bias: true })],
  [/quantization_config is/, withConfig({ quantization_config: { quant_method: 'gptq' } })],
  [/tokenizer.json.added_tokens\[0\].id must be an integer from 0 to 259/, withConfig({ vocab_size: 260 })],
  [/normalizer.type is 'NFC'/, withTokenizer({ normalizer: { type: 'NFC' } })],
  [/pre_tokenizer is .*none of gpt-2, smollm/, withTokenizer({ pre_tokenizer: null })],
  [/model.type is 'Unigram'/, withTokenizer({ model: { type: 'Unigram' } })],
  [/config.json is not JSON/, withFile('config.json', () => '<html>')],
  [/model.safetensors is cut short/, withFile('model.safetensors', (bytes) => bytes.subarray(0, -1))],
  [
    /is not a safetensors file: it starts with 'version '/,
    withFile('model.safetensors', () => 'version https://git-lfs'),
  ],
  [/dtype is 'BOOL'/, replacing('model.safetensors', 'BF16', 'BOOL')],
  [/'model.nerm.weight' is no part/, replacing('model.safetensors', 'model.norm', 'model.nerm')],
  [/layers.2.input_layernorm.weight is missing/, replacing('config.json', 'layers":2', 'layers":3')],
  [/gate_proj.weight must have the shape \[32,64\], got \[96,64\]/, replacing('config.json', '96', '32')],
])('a checkpoint is refused with %s', async (message, files) => {
  await expect(converted(files)).rejects.toThrow(message);
});
