import { describe, expect, test } from 'vitest';
import { attention, attentionSync, capabilities, estimateBytes, KvCache } from '../lib/index.js';
import { expectError } from './support/errors.js';
import { expectSameBits, normals } from './support/numbers.js';

const layer = { queryHeads: 4, kvHeads: 2, keyDim: 32 };
const missingIsa = capabilities().isas.includes('neon') ? 'avx2' : 'neon';

test.each([
  [undefined, TypeError, /options must be an object, got undefined/],
  [{}, TypeError, /layers must be an array/],
  [{ layers: [] }, RangeError, /at least one layer/],
  [{ layers: new Array(2 ** 30) }, RangeError, /layers.length must be at most 4096/],
  [{ layers: new Array(2) }, TypeError, /layers\[0\] must be an object/],
  [{ layers: [layer], maxbytes: 1 }, TypeError, /unknown field 'maxbytes'/],
  [{ layers: [layer], maxBytes: -1 }, RangeError, /maxBytes must be an integer from 1 .* got -1/],
  [{ layers: [layer], maxBytes: '1' }, TypeError, /maxBytes .* got '1'/],
  [{ layers: [layer], keyType: 'f8\n' }, RangeError, /keyType must be one of f32, .* got 'f8\\n'/],
  [{ layers: [layer], threads: 0 }, RangeError, /threads/],
  [{ layers: [layer], isa: 'sse' }, RangeError, /isa must be one of/],
  [{ layers: [layer], isa: missingIsa }, 'UNSUPPORTED', /this CPU cannot run isa/],
  [{ layers: [layer], device: 'cuda' }, 'UNSUPPORTED', /layers\[0\].device is 'cuda'/],
  [{ layers: [layer], checkpointInterval: 0 }, RangeError, /checkpointInterval/],
  [{ layers: [layer], edgeLayers: { first: -1 } }, RangeError, /edgeLayers.first/],
])('new KvCache refuses options %#', (options, kind, message) => {
  expectError(() => new KvCache(options), kind, message);
});

test.each([
  [{ heads: 1 }, TypeError, /layers\[1\] has the unknown field 'heads'/],
  [{ stateBytes: 8 }, TypeError, /layers\[1\] has the unknown field 'queryHeads'/],
  [{ queryHeads: 3 }, RangeError, /layers\[1\].queryHeads must be a multiple of kvHeads \(2\).* got 3/],
  [{ keyDim: 12 }, RangeError, /keyDim must be a multiple of 8 up to 1024, got 12/],
  [{ valueDim: 2048 }, RangeError, /valueDim .* got 2048/],
  [{ valueDim: 64, valueInKey: true }, RangeError, /valueDim must be at most keyDim/],
  [{ valueInKey: true, valueType: 'q8_0' }, 'UNSUPPORTED', /V is stored as keyType/],
  [{ scale: Number.NaN }, RangeError, /scale must be finite/],
  [{ window: 0 }, RangeError, /window/],
  [{ window: null }, TypeError, /window .* got null/],
  [{ softcap: 0 }, RangeError, /softcap must be above 0/],
  [{ sinks: [0, 0, 0, 0] }, TypeError, /sinks must be a Float32Array/],
  [{ sinks: new Float32Array(3) }, RangeError, /sinks must have one value per query head \(4\), got 3/],
  [{ sinks: Float32Array.of(0, Infinity, 0, 0) }, RangeError, /sinks\[1\] must be finite/],
  [{ sharesKvWith: 1 }, RangeError, /sharesKvWith must be an earlier layer/],
  [{ sharesKvWith: 0, kvHeads: 1 }, RangeError, /kvHeads must be that of the layer whose KV it shares \(2\)/],
  [{ sharesKvWith: 0, keyType: 'f32' }, RangeError, /keyType must be that of the layer .*\(f16\), got f32/],
  [{ rope: { invFreq: [1], layout: 'halves' } }, RangeError, /rope.layout/],
  [{ rope: { invFreq: [1, 1], layout: 'half', offset: 30 } }, RangeError, /rope must lie within keyDim/],
])('new KvCache refuses a layer with %o', (fields, kind, message) => {
  expectError(() => new KvCache({ layers: [layer, { ...layer, ...fields }] }), kind, message);
  expectError(() => estimateBytes({ layers: [layer, { ...layer, ...fields }] }, 1), kind, message);
});

test("device 'auto' falls back to the CPU, and says why", () => {
  const [explained] = new KvCache({ layers: [layer], device: 'auto' }).explain();
  expect(explained).toMatchObject({ device: 'cpu', fallback: expect.stringMatching(/CUDA/) });
});

test('token ids may be in any array', () => {
  const cache = new KvCache({ layers: [layer] });
  for (const kind of [Array, Uint8Array, Uint32Array, Float64Array]) {
    expect([...cache.open(kind.from([0, 7, 200])).nextChunk(9)]).toEqual([0, 7, 200]);
  }
  expect([...cache.open(BigInt64Array.of(2n ** 31n - 1n)).nextChunk(9)]).toEqual([2 ** 31 - 1]);
});

describe('a refused call leaves the cache and its step as they were', () => {
  const layers = [{ ...layer, bidirectionalMedia: true }, { ...layer, sharesKvWith: 0 }, { stateBytes: 8 }];
  const tensors = { q: normals(3 * 4 * 32, 1), k: normals(3 * 2 * 32, 2), v: normals(3 * 2 * 32, 3) };
  const spoiled = (name: string, value: number) => ({ ...tensors, [name]: tensors[name].with(70, value) });
  const span = (start: number, end: number) => ({ start, end, id: 'a' });

  test.each([
    [({ cache }) => cache.open('abc'), TypeError, /prompt must be an array or typed array, got 'abc'/],
    [
      ({ cache }) => cache.open([1, 1.5]),
      RangeError,
      /prompt\[1\] must be an integer from 0 to 2147483647, got 1.5/,
    ],
    [({ cache }) => cache.open(Int32Array.of(-1)), RangeError, /prompt\[0\] .* got -1/],
    [({ cache }) => cache.open([2 ** 31]), RangeError, /prompt\[0\]/],
    [({ cache }) => cache.open(['1']), TypeError, /prompt\[0\]/],
    [({ cache }) => cache.open([1], { scope: 1 }), TypeError, /scope must be a string/],
    [({ cache }) => cache.open([1], { shift: true }), TypeError, /shift must be an object/],
    [({ cache }) => cache.open([1], { checkpoints: [2] }), RangeError, /checkpoints\[0\] .* 1, got 2/],
    [({ cache }) => cache.open([1], { media: [span(0, 2)] }), RangeError, /media\[0\] must have start < end/],
    [
      ({ cache }) => cache.open([1, 1, 1], { media: [span(1, 3), span(0, 2)] }),
      RangeError,
      /must not overlap/,
    ],
    [({ cache }) => cache.begin([]), RangeError, /at least one row/],
    [
      ({ cache }) => cache.begin([{ sequence: {}, tokens: [1] }]),
      TypeError,
      /rows\[0\].sequence must be a Sequence/,
    ],
    [({ cache, idle }) => cache.begin([{ sequence: idle, tokens: [] }]), RangeError, /at least one token/],
    [({ cache, idle }) => cache.begin([{ sequence: idle, tokens: [1, 2] }]), RangeError, /media span 1 to 3/],
    [
      ({ cache, idle }) => cache.begin(Array(2).fill({ sequence: idle, tokens: [1] })),
      RangeError,
      /got it twice/,
    ],
    [
      ({ idle }) => new KvCache({ layers }).begin([{ sequence: idle, tokens: [1] }]),
      RangeError,
      /of this cache/,
    ],
    [({ cache, sequence }) => cache.begin([{ sequence, tokens: [1] }]), 'BUSY', /in a step/],
    [({ sequence }) => sequence.fork(), 'BUSY', /in a step/],
    [({ sequence }) => sequence.truncate(0), 'BUSY', /in a step/],
    [({ idle }) => idle.truncate(1), RangeError, /length must be from 0 to the sequence's length, 0, got 1/],
    [({ idle }) => idle.nextChunk(0), RangeError, /max/],
    [({ idle }) => idle.read(0, 0, 2 ** 30), RangeError, /start and end/],
    [({ idle }) => idle.read(2), RangeError, /recurrent/],
    [({ step }) => step.attendSync(3, tensors), RangeError, /layer must be from 0 to 2, got 3/],
    [({ step }) => step.attendSync(2, tensors), RangeError, /recurrent/],
    [({ step }) => step.attendSync(0, { ...tensors, mask: 1 }), TypeError, /unknown field 'mask'/],
    [({ step }) => step.attendSync(0, { ...tensors, q: [1] }), TypeError, /q must be a Float32Array/],
    [
      ({ step }) => step.attendSync(0, { ...tensors, k: new Float64Array(192) }),
      TypeError,
      /got Float64Array\(192\)/,
    ],
    [({ step }) => step.attendSync(0, { ...tensors, v: undefined }), TypeError, /v must be a Float32Array/],
    [
      ({ step }) => step.attendSync(0, { ...tensors, q: tensors.k }),
      RangeError,
      /q must have length 384 .* got 192/,
    ],
    [
      ({ step }) => step.attendSync(0, { ...tensors, out: tensors.k }),
      RangeError,
      /out must have length 384/,
    ],
    [
      ({ step }) => step.attendSync(0, spoiled('q', Number.NaN)),
      RangeError,
      /q\[70\] must be finite, got NaN/,
    ],
    [
      ({ step }) => step.attendSync(0, spoiled('k', -Infinity)),
      RangeError,
      /k\[70\] must be finite, got -Infinity/,
    ],
    [({ step }) => step.attendSync(0, spoiled('v', 70000)), RangeError, /v\[70\] is too large for f16/],
    [
      ({ step }) => step.attendSync(0, { ...spoiled('k', 6e4), q: tensors.q.map(() => 3e38) }),
      RangeError,
      /overflows/,
    ],
    [({ step }) => step.attendSync(1, tensors), TypeError, /k and v must be left out for layer 1/],
    [({ step }) => step.attendSync(1, { q: tensors.q }), 'INCOMPLETE_STEP', /layer 0, which must run first/],
    [({ step }) => step.store(1, { k: tensors.k, v: tensors.v }), RangeError, /shares that of layer 0/],
    [({ step }) => step.state(0, 0), RangeError, /must be a recurrent layer/],
    [({ step }) => step.state(2, 1), RangeError, /row must be from 0 to 0, got 1/],
    [({ step }) => step.commit(), 'INCOMPLETE_STEP', /layer 0 has not been written/],
    [({ step }) => step.commit({ keep: [4] }), RangeError, /keep\[0\] must be from 0 to 3, got 4/],
    [({ step }) => step.commit({ keep: [] }), RangeError, /one count per row/],
  ])('%s', (call, kind, message) => {
    const cache = new KvCache({ layers });
    const idle = cache.open([1, 2, 3], { media: [span(1, 3)] });
    const sequence = cache.open([1, 2, 3]);
    const step = cache.begin([{ sequence, tokens: [1, 2, 3] }]);
    const before = cache.stats();
    expectError(() => call({ cache, idle, sequence, step }), kind, message);
    expect(cache.stats()).toEqual(before);
    cache.audit();

    expectSameBits(
      step.attendSync(0, tensors),
      attentionSync({ ...layer, ...tensors, keyType: 'f16', valueType: 'f16' }),
    );
    expectError(() => step.attendSync(0, tensors), RangeError, /got 0 again/);
    expectError(() => step.commit(), 'INCOMPLETE_STEP', /layer 2 has no next state for row 0/);
    step.state(2, 0);
    step.commit();
    expect(sequence.length).toBe(3);
  });

  test.each([
    [{ q: new Float32Array(100) }, RangeError, /q must have a length that is a positive multiple of 128/],
    [{ q: new Float32Array(4 * 128) }, RangeError, /no more tokens than k \(3\)/],
    [{ v: tensors.q }, RangeError, /v must have length 192/],
    [{ causal: false, window: 2 }, RangeError, /window must be left out/],
    [{ sharesKvWith: 0 }, TypeError, /unknown field 'sharesKvWith'/],
    [spoiled('k', Number.NaN), RangeError, /k\[70\] must be finite/],
  ])('one-shot attention refuses input %#', async (change, kind, message) => {
    expectError(() => attentionSync({ ...layer, ...tensors, ...change }), kind, message);
    await expect(attention({ ...layer, ...tensors, ...change })).rejects.toThrow(message);
  });
});
