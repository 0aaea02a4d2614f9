import assert from 'node:assert/strict';

/** Uniform in [0, 1), from a Lehmer generator. */
export function generator(seed: number) {
  let state = (Math.imul(seed + 1, 0x9e3779b1) >>> 1) % 2147483646 || 1;
  return () => {
    state = (state * 48271) % 2147483647;
    return (state - 1) / 2147483646;
  };
}

export function normals(length: number, seed: number) {
  const next = generator(seed);
  return Float32Array.from(
    { length },
    () => Math.sqrt(-2 * Math.log(1 - next())) * Math.cos(2 * Math.PI * next()),
  );
}

export function randomTokens(length: number, seed: number) {
  const next = generator(seed);
  return Array.from({ length }, () => Math.floor(next() * 100_000));
}

export function relativeError(actual: ArrayLike<number>, expected: ArrayLike<number>) {
  assert.equal(actual.length, expected.length);
  let difference = 0;
  let size = 0;
  for (let i = 0; i < expected.length; i++) {
    const wanted = expected[i] ?? 0;
    difference += ((actual[i] ?? 0) - wanted) ** 2;
    size += wanted ** 2;
  }
  return difference === 0 ? 0 : Math.sqrt(difference / size);
}

export function expectSameBits(actual: Float32Array, expected: Float32Array) {
  assert.equal(actual.length, expected.length);
  const bits = (values: Float32Array) => new Uint32Array(values.buffer, values.byteOffset, values.length);
  const wanted = bits(expected);
  const differs = bits(actual).findIndex((word, i) => word !== wanted[i]);
  assert.equal(differs, -1, `value ${differs} is ${actual[differs]}, and should be ${expected[differs]}`);
}

export function concat(parts: Float32Array[]) {
  const whole = new Float32Array(parts.reduce((sum, part) => sum + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}

/** Tokens [start, end) of a tensor that has `tokens` of them. */
export function sliceTokens(tensor: Float32Array, tokens: number, start: number, end: number) {
  const size = tensor.length / tokens;
  return tensor.subarray(start * size, end * size);
}
