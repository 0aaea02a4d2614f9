// Random weights in GGUF's types.
import { bytesOf, sizeOf, type Tensor } from '../../../lib/gguf/convert/writer.js';
import { generator } from '../../support/numbers.js';

/** Any bytes are valid codes. `fixed` has, by offset, the bytes that keep weights near 0.05: mostly a scale's top one. */
const typeOf = (
  name: string,
  id: number,
  blockValues: number,
  blockBytes: number,
  fixed: Record<number, number>,
) => ({
  name,
  type: { id, blockValues, blockBytes },
  fixed,
});

export const TUNED_TYPES = [
  typeOf('f32', 0, 1, 4, {}),
  typeOf('f16', 1, 1, 2, {}),
  typeOf('bf16', 30, 1, 2, {}),
  typeOf('Q4_0', 2, 32, 18, { 1: 0x20 }),
  typeOf('Q4_1', 3, 32, 20, { 1: 0x20, 3: 0xac }),
  typeOf('Q5_0', 6, 32, 22, { 1: 0x1c }),
  typeOf('Q5_1', 7, 32, 24, { 1: 0x1c, 3: 0xac }),
  typeOf('Q8_0', 8, 32, 34, { 1: 0x10 }),
  typeOf('Q2_K', 10, 256, 84, { 81: 0x1c, 83: 0x1e }),
  typeOf('Q3_K', 11, 256, 110, { 109: 0x14 }),
  typeOf('Q4_K', 12, 256, 144, { 1: 0x08, 3: 0x14 }),
  typeOf('Q5_K', 13, 256, 176, { 1: 0x04, 3: 0x14 }),
  typeOf('Q6_K', 14, 256, 210, { 209: 0x02 }),
  typeOf('IQ4_NL', 20, 32, 18, { 1: 0x10 }),
  typeOf('IQ4_XS', 23, 256, 136, { 1: 0x02 }),
  typeOf('MXFP4', 39, 32, 17, { 0: 121 }),
];

/** llama.cpp has a tiled kernel for the first, and none for the second. */
export const OTHER_TYPES = [
  typeOf('IQ3_S', 21, 256, 110, { 1: 0x0c }),
  typeOf('TQ2_0', 35, 256, 66, { 65: 0x28 }),
];

/** The top byte of a float of about 1/16. */
const FLOAT_TOPS: Record<string, number> = { f32: 0x3d, f16: 0x2a, bf16: 0x3d };

/** Gives the type to every matrix but the routers. */
export function giveType(tensors: Tensor[], { name, type, fixed }: (typeof TUNED_TYPES)[number]) {
  const next = generator(1);
  // With norms near 1, layers of this width would magnify the two sides' different rounding of their inputs.
  for (const norm of tensors.filter(({ name }) => /(attn|ffn)_norm/.test(name)))
    norm.data = () => [bytesOf(new Float32Array(norm.shape[0]).fill(0.5))];
  for (const tensor of tensors.filter(({ name, shape }) => shape.length > 1 && !name.includes('gate_inp'))) {
    tensor.type = type;
    const bytes = new Uint8Array(sizeOf(tensor));
    for (let at = 0; at < bytes.length; at++) bytes[at] = next() * 256;
    for (const [offset, byte] of Object.entries(fixed))
      for (let at = Number(offset); at < bytes.length; at += type.blockBytes) bytes[at] = byte;
    const top = FLOAT_TOPS[name];
    for (let at = type.blockBytes - 1; top && at < bytes.length; at += type.blockBytes)
      bytes[at] = (bytes[at] & 0x80) | top;
    tensor.data = () => [bytes];
  }
}
