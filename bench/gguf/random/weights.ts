// Random weights in ggml's types. They have a mean near 0 and a deviation near 0.02, as in a trained model.
import { createHash } from 'node:crypto';
import { F32, Q8_0, sizeOf, type Tensor, type TensorType } from '../../../lib/gguf/convert/writer.js';

interface WeightType extends TensorType {
  /** Overwrites what must not be random in a block of random bytes, which is usually its scales. */
  tame(block: Buffer): void;
}

/** The f16 bits of a positive number that f16 holds exactly. */
function half(value: number): number {
  const exponent = Math.max(-14, Math.floor(Math.log2(value)));
  return ((exponent + 14) << 10) + value / 2 ** (exponent - 10);
}

/** Writes f16 scales one after another. */
const scalesAt =
  (offset: number, ...scales: number[]) =>
  (block: Buffer) => {
    for (const [i, scale] of scales.entries()) block.writeUInt16LE(half(scale), offset + 2 * i);
  };

/** Keeps the sign and the mantissa of an f32 or a bf16, and makes its exponent -6. */
function smallFloat(block: Buffer): void {
  const top = block.length - 2;
  block.writeUInt16LE((block.readUInt16LE(top) & 0x807f) | ((127 - 6) << 7), top);
}

// The second scale of Q4_K and Q5_K is that of the minimums. It is the first times the mean code.
const TYPES = {
  f32: { ...F32, tame: smallFloat },
  bf16: { id: 30, blockValues: 1, blockBytes: 2, tame: smallFloat },
  q4_0: { id: 2, blockValues: 32, blockBytes: 18, tame: scalesAt(0, 2 ** -8) },
  q8_0: { ...Q8_0, tame: scalesAt(0, 2 ** -12) },
  q4_k: { id: 12, blockValues: 256, blockBytes: 144, tame: scalesAt(0, 2 ** -14, 7.5 * 2 ** -14) },
  q5_k: { id: 13, blockValues: 256, blockBytes: 176, tame: scalesAt(0, 2 ** -15, 15.5 * 2 ** -15) },
  q6_k: { id: 14, blockValues: 256, blockBytes: 210, tame: scalesAt(208, 2 ** -16) },
  iq4_xs: { id: 23, blockValues: 256, blockBytes: 136, tame: scalesAt(0, 2 ** -16) },
  mxfp4: { id: 39, blockValues: 32, blockBytes: 17, tame: (block) => block.writeUInt8(128 - 8) },
} satisfies Record<string, WeightType>;

export type TypeName = keyof typeof TYPES;

/** Speed does not depend on the values, so one stretch of blocks is repeated. A prime keeps the rows apart. */
const STRETCH_BLOCKS = 100_003;
const stretches = new Map<TypeName, Buffer>();

function stretchOf(name: TypeName): Buffer {
  let bytes = stretches.get(name);
  if (bytes) return bytes;
  const { blockBytes, tame } = TYPES[name];
  bytes = createHash('shake256', { outputLength: STRETCH_BLOCKS * blockBytes }).digest();
  for (let at = 0; at < bytes.length; at += blockBytes) tame(bytes.subarray(at, at + blockBytes));
  stretches.set(name, bytes);
  return bytes;
}

/** The name decides where in the stretch a tensor starts, so that no two layers are alike. */
export function randomTensor(name: string, shape: number[], typeName: TypeName): Tensor {
  const type = TYPES[typeName];
  function* data() {
    const stretch = stretchOf(typeName);
    let from = (createHash('sha1').update(name).digest().readUInt32LE() % STRETCH_BLOCKS) * type.blockBytes;
    for (let left = sizeOf({ shape, type }); left > 0; from = 0) {
      const piece = stretch.subarray(from, from + left);
      left -= piece.length;
      yield piece;
    }
  }
  return { name, shape, type, data };
}

/**
 * An output layer that gives a logit of 0 to every token but whole words. Arbitrary tokens would seldom
 * tokenize back to themselves, unlike a trained model's, so a server that caches by token would miss its own
 * replies.
 */
export function wordsOnly(width: number, tokens: string[]): Tensor {
  const zeros = new Uint8Array(sizeOf({ shape: [width], type: TYPES.q4_0 }));
  async function* data() {
    for (const text of tokens)
      yield* /^[Ġ▁][a-z]{3,}$/.test(text) ? randomTensor(text, [width], 'q4_0').data() : [zeros];
  }
  return { name: 'output.weight', shape: [width, tokens.length], type: TYPES.q4_0, data };
}
