import { Q8_0 } from './writer.js';

const HALF_INFINITY = 0x7c00;

function roundToEven(value: number): number {
  const up = Math.round(value);
  return up - value === 0.5 && up % 2 === 1 ? up - 1 : up;
}

/** The bits of the f16 nearest to a value that is not negative. Node 20 has no Float16Array. */
function toHalf(value: number): number {
  const exponent = Math.max(Math.floor(Math.log2(value)), -14);
  // A mantissa that rounds up to 2048 carries into the exponent, as it should.
  return (exponent + 14) * 1024 + roundToEven(value * 2 ** (10 - exponent));
}

/**
 * Each 32 values become an f16 scale and 32 signed bytes. Every step rounds as ggml's f32 arithmetic does, so
 * that the bytes are those of llama.cpp's converter. `name` is for errors.
 */
export function quantizeQ8(values: Float32Array, name: string): Uint8Array {
  const { blockValues, blockBytes } = Q8_0;
  const bytes = new Uint8Array((values.length / blockValues) * blockBytes);
  for (let from = 0, to = 0; from < values.length; from += blockValues, to += blockBytes) {
    let largest = 0;
    for (let i = 0; i < blockValues; i++) largest = Math.max(largest, Math.abs(values[from + i] as number));
    const scale = Math.fround(largest / 127);
    const half = toHalf(scale);
    if (!(half < HALF_INFINITY)) throw new RangeError(`${name} holds ${largest}, which Q8_0 cannot`);
    bytes[to] = half & 0xff;
    bytes[to + 1] = half >> 8;
    const inverse = scale === 0 ? 0 : Math.fround(1 / scale);
    for (let i = 0; i < blockValues; i++) {
      const scaled = Math.fround((values[from + i] as number) * inverse);
      // Rounds half away from zero, as C's roundf does, with no branch: trunc(2x) - trunc(x).
      bytes[to + 2 + i] = ((2 * scaled) | 0) - (scaled | 0);
    }
  }
  return bytes;
}
