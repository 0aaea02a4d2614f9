import { describe, expect, test } from 'vitest';
import { attention, attentionSync, KvCache } from '../lib/index.js';
import { expectError } from './support/errors.js';
import { describeEachIsa } from './support/isas.js';
import { expectSameBits, relativeError } from './support/numbers.js';
import { ids, tensorsOf } from './support/one-layer.js';
import { referenceAttention } from './support/reference.js';

const TOKENS = 70;
const layer = { queryHeads: 4, kvHeads: 2, keyDim: 32, valueDim: 64 };
const OUT_SIZE = layer.queryHeads * layer.valueDim;

// The formats by their definitions, so that nothing of the addon's checks itself.
const FORMATS = { f16: { fraction: 10, bias: 15 }, bf16: { fraction: 7, bias: 127 } };

function encode(type: string, value: number) {
  if (type === 'f32') return value;
  const { fraction, bias } = FORMATS[type];
  const exponent = Math.max(1 - bias, Math.floor(Math.log2(Math.abs(value))));
  const steps = Math.abs(value) / 2 ** (exponent - fraction);
  const nearestEven = steps % 1 === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps);
  return (value < 0 ? 0x8000 : 0) + ((exponent + bias - 1) << fraction) + nearestEven;
}

function decode(type: string, bits: number) {
  if (type === 'f32') return bits;
  const { fraction, bias } = FORMATS[type];
  const exponent = Math.max(1, (bits & 0x7fff) >> fraction);
  const steps = (bits & 0x7fff) - ((exponent - 1) << fraction);
  return (bits >> 15 ? -1 : 1) * steps * 2 ** (exponent - bias - fraction);
}

/** All NaN, so that reading a gap fails. */
const blank = (type: string, length: number) =>
  type === 'f32' ? new Float32Array(length).fill(Number.NaN) : new Uint16Array(length).fill(0xffff);

/** One array that holds each token's tensors side by side, with a view of each, and their values as f32. */
function packed(type: string, tensors: Record<string, Float32Array>, gap = 3) {
  const tokenStride = Object.values(tensors).reduce((sum, { length }) => sum + length / TOKENS, gap);
  const array = blank(type, TOKENS * tokenStride - gap);
  const [views, values] = [{}, {}];
  let offset = 0;
  for (const [name, tensor] of Object.entries(tensors)) {
    const size = tensor.length / TOKENS;
    const data = array.subarray(offset);
    tensor.forEach((value, i) => {
      data[Math.floor(i / size) * tokenStride + (i % size)] = encode(type, value);
    });
    views[name] = { data, type, tokenStride };
    values[name] = tensor.map((value) => decode(type, encode(type, value)));
    offset += size;
  }
  return { array, views, values };
}

function inputs(type: string, shape = layer) {
  const { q, k, v } = tensorsOf(shape, TOKENS);
  return packed(type, { q, k, v });
}

function begin(options = {}) {
  const cache = new KvCache({ layers: [layer], ...options });
  const sequence = cache.open(ids(TOKENS));
  return { sequence, step: cache.begin([{ sequence, tokens: ids(TOKENS) }]) };
}

describe.each(['f32', 'f16', 'bf16'])('%s views', (type) => {
  const { views, values } = inputs(type);

  describeEachIsa((isa) => {
    test('three views of one array match float64, with the bits of plain arrays', async () => {
      const out = attentionSync({ ...layer, ...views, isa });
      expect(relativeError(out, referenceAttention({ ...layer, ...values }))).toBeLessThan(1e-6);
      expectSameBits(out, attentionSync({ ...layer, ...values, isa }));
      expectSameBits(await attention({ ...layer, ...views, isa }), out);
    });

    test.each(['f16', 'bf16', 'q8_0'])('a %s cache stores and gives the same bits', async (stored) => {
      const options = { isa, keyType: stored, valueType: stored, hadamard: true };
      const expected = begin(options).step.attendSync(0, values);
      expectSameBits(begin(options).step.attendSync(0, views), expected);
      expectSameBits(await begin(options).step.attend(0, views), expected);
      const [fromViews, fromValues] = [views, values].map(({ k, v }) => {
        const { sequence, step } = begin(options);
        step.store(0, { k, v });
        step.commit();
        return sequence.read(0);
      });
      expect(fromViews).toEqual(fromValues);
    });
  });

  test.each(['attend', 'attendSync'])('%s rounds into `out` and leaves its gaps', async (call) => {
    const expected = packed(type, { out: begin().step.attendSync(0, values) });
    const out = { ...expected.views.out, data: blank(type, expected.array.length) };
    const running = begin().step[call](0, { ...views, out });
    // What the caller writes between the rows meanwhile stays too.
    out.data[OUT_SIZE] = expected.array[OUT_SIZE] = 7;
    expect(await running).toBe(out);
    expect(out.data).toEqual(expected.array);
  });

  test.each([attention, attentionSync])('`out` may be the view of q', async (call) => {
    const shape = { ...layer, valueDim: 32 };
    const { array, views, values } = inputs(type, shape);
    await call({ ...shape, ...views, out: views.q });
    expect(array).toEqual(packed(type, { ...values, q: attentionSync({ ...shape, ...values }) }).array);
  });

  test('a sparse layer takes views, and gives zeros for an empty selection', () => {
    const selected = Int32Array.from({ length: 2 * TOKENS }, (_, i) => (i < 2 ? -1 : (i >> 1) - (i & 1)));
    const options = { ...layer, sparse: true, selected };
    const expected = packed(type, { out: attentionSync({ ...options, ...values }) });
    const out = { ...expected.views.out, data: blank(type, expected.array.length) };
    expect(attentionSync({ ...options, ...views, out }).data).toEqual(expected.array);
  });

  test('views of shared memory work', () => {
    const data = new views.k.data.constructor(new SharedArrayBuffer(views.k.data.byteLength));
    data.set(views.k.data);
    expectSameBits(
      begin().step.attendSync(0, { ...views, k: { ...views.k, data } }),
      begin().step.attendSync(0, values),
    );
  });
});

describeEachIsa((isa) => {
  test.each(['f16', 'bf16'])('every finite %s value is read exactly', (type) => {
    const { fraction } = FORMATS[type];
    const finite = (bits: number) => (bits & 0x7fff) >> fraction !== 0x7fff >> fraction;
    const data = Uint16Array.from({ length: 2 ** 16 }, (_, bits) => (finite(bits) ? bits : 0));
    const layers = [{ queryHeads: 1, kvHeads: 1, keyDim: 1024, valueInKey: true, keyType: 'f32' }];
    const cache = new KvCache({ layers, isa });
    const sequence = cache.open(ids(64));
    const step = cache.begin([{ sequence, tokens: ids(64) }]);
    step.store(0, { k: { data, type } });
    step.commit();
    expectSameBits(
      sequence.read(0).k,
      Float32Array.from(data, (bits) => decode(type, bits)),
    );
  });
});

describe('a wrong view is refused by name, and the call can be made again', () => {
  const { views, values } = inputs('f16');
  const { q, k, v } = views;
  const withBits = (view, index: number, bits: number) => ({ ...view, data: view.data.with(index, bits) });
  const wide = inputs('bf16').views;

  test.each([
    [{ q: q.data }, TypeError, /q must be a Float32Array or \{ data, type \}, got Uint16Array/],
    [{ q: { data: q.data } }, TypeError, /q.type must be one of f32, f16, bf16, got undefined/],
    [{ k: { ...k, type: 'q8_0' } }, RangeError, /k.type must be one of/],
    [{ k: { ...k, type: 'f32' } }, TypeError, /k.data must be a Float32Array/],
    [{ v: { ...v, data: values.v } }, TypeError, /v.data must be a Uint16Array/],
    [{ v: { ...v, stride: 1 } }, TypeError, /v has the unknown field 'stride'/],
    [{ q: { ...q, tokenStride: 0 } }, RangeError, /q.tokenStride must be an integer from 1/],
    [{ q: { ...q, tokenStride: 127 } }, RangeError, /q.tokenStride must be at least 128 \(4 heads x 32\)/],
    [{ q: { ...q, tokenStride: 2 ** 31 - 1 } }, RangeError, /q must have length/],
    [{ q: { ...q, tokenStride: undefined } }, RangeError, /q must have length 8960 /],
    [{ v: { ...v, data: v.data.subarray(1) } }, RangeError, /v must have length 22415 to 22610 .* got 22414/],
    [{ k: { ...k, data: new Uint16Array(22611) } }, RangeError, /k must have length 22351 to 22610/],
    [{ out: { ...q, data: new Uint16Array(22542) } }, RangeError, /out must have length 22543 to/],
    [{ out: { ...q, tokenStride: 255 } }, RangeError, /out.tokenStride must be at least 256/],
    [{ q: withBits(q, 323 + 127, 0x7e00) }, RangeError, /q\[450\] must be finite, got NaN/],
    [{ k: withBits(k, 5, 0xfc00) }, RangeError, /k\[5\] must be finite, got -Infinity/],
    [{ v: withBits(wide.v, 22414, 0x7f80) }, RangeError, /v\[22414\] must be finite, got Infinity/],
    [{ k: withBits(wide.k, 323, 0x4780) }, RangeError, /k\[323\] is too large for f16.* got 65536/],
  ])('%#: $2', async (wrong, kind, message) => {
    const { step } = begin();
    expectError(() => step.attendSync(0, { ...views, ...wrong }), kind, message);
    await expect(step.attend(0, { ...views, ...wrong })).rejects.toThrow(message);
    expectSameBits(step.attendSync(0, views), begin().step.attendSync(0, values));
  });

  test('a result that is too large for `out`', () => {
    const out = { data: new Uint16Array(TOKENS * OUT_SIZE), type: 'f16' };
    const large = values.v.map(() => 1e5);
    expectError(() => attentionSync({ ...layer, ...values, v: large, out }), RangeError, /too large for f16/);
  });

  test('a last token that is cut short, where the length gives the tokens', () => {
    const cut = { ...q, data: q.data.subarray(0, 69 * 323 + 127) };
    expectError(() => attentionSync({ ...layer, ...views, q: cut }), RangeError, /q must have length 22415/);
  });
});
