// A tiny model with random weights. It writes nonsense, so only the grammar makes its replies fit.
import { createHash } from 'node:crypto';
import { bytesOf, F32, type Tensor, writeGguf } from '../../lib/gguf/convert/writer.js';
import { toByteLevel } from '../../lib/model/byte-level.js';

const WIDTH = 32;
/** As in real vocabularies, some tokens reach from one part of JSON into the next. */
const JOINED = [
  'ab',
  '":',
  '",',
  '","',
  '":"',
  '"}',
  '"]',
  '{"',
  '["',
  '},',
  '}}',
  'true',
  'null',
  '10',
  '\\"',
  'é',
];
const STOP = '<|end|>';
const PIECES = [
  ...Array.from({ length: 256 }, (_, byte) => Buffer.of(byte)),
  ...[...JOINED, STOP].map((text) => Buffer.from(text)),
];

const biasFor = (texts: string[], bias: number) =>
  texts.map((text) => [PIECES.findIndex((piece) => piece.equals(Buffer.from(text))), bias]);

/** So that most replies end, and yet have optional parts. */
export const TO_END_SOON = Object.fromEntries([
  ...biasFor(['"', '",', '","', '":', '@', '.'], 3),
  ...biasFor([',', '}', ']', STOP], 3.5),
  ...biasFor([' ', '\n', '\t'], -3),
]);
export const NEVER_TO_END = Object.fromEntries(biasFor(['a'], 100));

function tensor(name: string, ...shape: number[]): Tensor {
  const noise = createHash('shake256', { outputLength: shape.reduce((a, b) => a * b) })
    .update(name)
    .digest();
  const values = Float32Array.from(noise, (byte) => (shape.length === 1 ? 1 : (byte - 128) / 512));
  return { name: `${name}.weight`, shape, type: F32, data: () => [bytesOf(values)] };
}

export async function writeModel(path: string): Promise<void> {
  const sizes = {
    block_count: 1,
    context_length: 16384,
    embedding_length: WIDTH,
    feed_forward_length: WIDTH,
    'attention.head_count': 1,
    'attention.layer_norm_rms_epsilon': { f32: 1e-5 },
  };
  const tokenizer = {
    model: 'gpt2',
    pre: 'gpt-2',
    tokens: PIECES.map(toByteLevel),
    // 1 is a normal token, and 3 a control token.
    token_type: Int32Array.from(PIECES, (piece) => (`${piece}` === STOP ? 3 : 1)),
    merges: ['a b'],
    bos_token_id: PIECES.length - 1,
    eos_token_id: PIECES.length - 1,
  };
  const under = (prefix: string, fields: object) =>
    Object.entries(fields).map(([key, value]) => [`${prefix}.${key}`, value]);
  const matrices = ['attn_q', 'attn_k', 'attn_v', 'attn_output', 'ffn_gate', 'ffn_up', 'ffn_down'];
  await writeGguf(
    path,
    {
      'general.architecture': 'llama',
      'tokenizer.chat_template': `{% for m in messages %}{{ m.content }}${STOP}{% endfor %}`,
      ...Object.fromEntries([...under('llama', sizes), ...under('tokenizer.ggml', tokenizer)]),
    },
    [
      ...['token_embd', 'output'].map((name) => tensor(name, WIDTH, PIECES.length)),
      ...['output_norm', 'blk.0.attn_norm', 'blk.0.ffn_norm'].map((name) => tensor(name, WIDTH)),
      ...matrices.map((name) => tensor(`blk.0.${name}`, WIDTH, WIDTH)),
    ],
  );
}
