import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { attention, attentionSync, KvCache } from '../lib/index.js';
import { KV_TYPES } from '../lib/layer-types.js';
import { listCases } from './support/cases.js';
import { expectError } from './support/errors.js';
import { describeEachIsa } from './support/isas.js';
import { concat, expectSameBits, generator, normals, relativeError } from './support/numbers.js';
import { gather, ids, step, tensorsOf } from './support/one-layer.js';
import { referenceAttention, referenceSelection } from './support/reference.js';

const widthOf = ({ topK, topBlocks, blockSize }) => topK ?? (topBlocks + 1) * blockSize - 1;

/** Distinct positions in any order, with padding among them. */
function randomSelection(tokens: number, width: number, seed: number) {
  const next = generator(seed);
  const rowOf = (token: number) => {
    const row = [...ids(token + 1), ...Array(width).fill(-1)].map((key) => [
      next() + (key < 0 ? 0.2 : 0),
      key,
    ]);
    return row
      .sort((a, b) => a[0] - b[0])
      .slice(0, width)
      .map(([, key]) => key);
  };
  return Int32Array.from(ids(tokens).flatMap(rowOf));
}

const qsaOf = (blockSize: number, topBlocks: number) => ({
  kind: 'qsa',
  heads: 3,
  dim: 24,
  blockSize,
  topBlocks,
  normGain: normals(24, 9),
  normEpsilon: 1e-6,
  invFreq: [1, 0.3, 0.01],
});
const small = { queryHeads: 4, kvHeads: 2, keyDim: 32 };

describeEachIsa((isa) => {
  // The repository has one of these. PAGEWISE_CASES names a folder with all three.
  describe.each(listCases('attention').filter(({ description }) => description.layers[0].indexer))(
    '$name',
    ({ description, tensor }) => {
      const { index, indexer: described, moduleOutputError: _, ...shape } = description.layers[0];
      const { scale: __, minGap: ___, ...sizes } = described;
      const read = (name: string) => tensor(`layer.${index}.${name}`).data;
      const isDsa = sizes.kind === 'dsa';
      const indexer = isDsa
        ? sizes
        : { ...sizes, normGain: read('indexer.norm_gain'), invFreq: read('indexer.inv_freq') };
      const { tokens } = description;
      const kv = { q: read('q'), k: read('k'), v: shape.valueInKey ? undefined : read('v') };

      function inChunks(layer, tensors, keyType = 'f32') {
        const cache = new KvCache({ layers: [layer], keyType, valueType: keyType, isa });
        const sequence = cache.open(ids(tokens));
        const parts = [];
        const selection = [];
        for (let turn = 0; sequence.length < tokens; turn++) {
          const count = sequence.nextChunk([7, 1, 18, 3][turn % 4]).length;
          const selectedOut = layer.indexer && new Int32Array(count * widthOf(indexer));
          parts.push(step(cache, tensors, tokens, [[sequence, count]], { selectedOut }).out);
          selection.push(...(selectedOut ?? []));
        }
        return { error: relativeError(concat(parts), read('out')), selection };
      }

      test.each([
        ['f32', 3e-6],
        ['f16', 1e-3],
        ['bf16', 9e-3],
      ])('matches with the given selection in %s', (type, limit) => {
        expect(
          inChunks({ ...shape, sparse: true }, { ...kv, selected: read('selected') }, type).error,
        ).toBeLessThan(limit);
      });

      test('selects the same keys itself', () => {
        const own = isDsa
          ? { k: read('indexer.k'), weights: read('indexer.weights') }
          : { k: read('indexer.raw_k') };
        const { error, selection } = inChunks(
          { ...shape, indexer },
          { ...kv, index: { q: read('indexer.q'), ...own } },
        );
        expect(selection).toEqual([...read('selected')]);
        expect(error).toBeLessThan(3e-6);
      });
    },
  );

  test('given positions agree with float64 on the stored values, in every type and option', () => {
    const layers = fc.record({
      queryHeads: fc.constantFrom(2, 6, 14),
      kvHeads: fc.constantFrom(1, 2),
      keyDim: fc.constantFrom(96, 128),
      valueDim: fc.constantFrom(32, 96),
      keyType: fc.constantFrom(...KV_TYPES),
      valueType: fc.constantFrom(undefined, ...KV_TYPES),
      softcap: fc.constantFrom(undefined, 3),
      hadamard: fc.boolean(),
    });
    const property = fc.property(
      layers,
      fc.integer({ min: 1, max: 90 }),
      fc.nat(80),
      fc.boolean(),
      (fields, tokens, width, sinks) => {
        const layer = {
          ...fields,
          sparse: true,
          valueInKey: !fields.valueType,
          sinks: sinks ? normals(fields.queryHeads, 1) : undefined,
        };
        const tensors = { ...tensorsOf(layer, tokens), selected: randomSelection(tokens, width, tokens) };
        const cache = new KvCache({ layers: [layer], isa });
        const sequence = cache.open(ids(tokens));
        const { out } = step(cache, tensors, tokens, [[sequence, tokens]]);
        expect(
          relativeError(out, referenceAttention({ ...layer, ...tensors, ...sequence.read(0) })),
        ).toBeLessThan(2e-6);
        const dense = new KvCache({ layers: [{ ...layer, sparse: false }], isa });
        const twin = dense.open(ids(tokens));
        step(dense, { ...tensors, selected: undefined }, tokens, [[twin, tokens]]);
        expectSameBits(concat(Object.values(sequence.read(0))), concat(Object.values(twin.read(0))));
      },
    );
    fc.assert(property, { seed: 1, numRuns: 60 });
  });

  test.each([
    [8, 24],
    [40, 8],
    [1024, 72],
  ])('head sizes %i and %i, and more heads than a tile has rows', (keyDim, valueDim) => {
    const layer = { queryHeads: keyDim === 8 ? 200 : 2, kvHeads: 1, keyDim, valueDim, sparse: true };
    const options = { ...layer, ...tensorsOf(layer, 30), selected: randomSelection(30, 20, 1) };
    expect(relativeError(attentionSync({ ...options, isa }), referenceAttention(options))).toBeLessThan(2e-6);
  });

  // One head is below zero for half of all keys, so its scores tie.
  test.each([
    { kind: 'dsa', heads: 5, dim: 24, topK: 37 },
    { kind: 'dsa', heads: 1, dim: 8, topK: 90 },
    qsaOf(4, 9),
    qsaOf(3, 20),
    qsaOf(1, 5),
    qsaOf(20, 2),
  ])('an indexer selects as float64 does: %#', (indexer) => {
    const layer = { ...small, indexer };
    const tensors = tensorsOf(layer, 200);
    const selectedOut = new Int32Array(200 * widthOf(indexer));
    const out = attentionSync({ ...layer, ...tensors, selectedOut, isa });
    expect(selectedOut).toEqual(referenceSelection(indexer, tensors.index));
    expectSameBits(
      out,
      attentionSync({ ...small, ...tensors, index: undefined, sparse: true, selected: selectedOut, isa }),
    );
  });
});

test.each([
  ['given positions', { sparse: true, keyType: 'q8_0', valueType: 'q5_1' }],
  ['dsa', { keyType: 'bf16', valueType: 'f16', indexer: { kind: 'dsa', heads: 2, dim: 16, topK: 300 } }],
  ['qsa', { keyType: 'q4_0', valueType: 'f16', indexer: qsaOf(2, 150) }],
])('with %s, chunking, batching, threads and reuse leave every bit as it is', (_, fields) => {
  const layer = { queryHeads: 2, kvHeads: 1, keyDim: 32, ...fields };
  const tokens = 4400;
  const rowOf = (token: number) => ids(300).map((i) => (token - 11 * i >= 0 ? token - 11 * i : -1));
  const tensors = {
    ...tensorsOf(layer, tokens),
    selected: layer.sparse && Int32Array.from(ids(tokens).flatMap(rowOf)),
  };
  const whole = attentionSync({ ...layer, ...tensors, threads: 1 });
  const cache = new KvCache({ layers: [layer], threads: 8 });
  const check = (rows) => {
    const { out, ranges } = step(cache, tensors, tokens, rows);
    expectSameBits(out, gather(whole, tokens, ranges));
  };
  const first = cache.open(ids(tokens));
  for (const count of [1, 30, 4250, 1, 2]) check([[first, count]]);
  const [second, third] = [cache.open(ids(tokens)), cache.open(ids(1002))];
  check([
    [first, 1],
    [third, 1],
    [second, 9],
  ]);
  expect(second.truncate(4201)).toBe(4201);
  check([[second, 1]]);
  cache.audit();
});

test('a sparse layer and a dense one can share KV, either way round', () => {
  const tensors = tensorsOf(small, 40);
  const selected = randomSelection(40, 9, 1);
  const types = { keyType: 'q5_0', valueType: 'bf16' } as const;
  for (const flags of [
    [true, false],
    [false, true],
    [true, true],
  ]) {
    const cache = new KvCache({
      ...types,
      layers: [
        { ...small, sparse: flags[0] },
        { ...small, sparse: flags[1], sharesKvWith: 0 },
      ],
    });
    const running = cache.begin([{ sequence: cache.open([]), tokens: ids(40) }]);
    for (const [index, sparse] of flags.entries()) {
      const own = sparse ? { selected } : {};
      const out = running.attendSync(index, { ...(index === 0 ? tensors : { q: tensors.q }), ...own });
      expectSameBits(out, attentionSync({ ...small, ...types, ...tensors, sparse, ...own }));
    }
  }
});

test('an asynchronous call copies its selection and its index, and fills selectedOut', async () => {
  const layer = { ...small, indexer: { kind: 'dsa', heads: 2, dim: 16, topK: 10 } };
  const tensors = tensorsOf(layer, 60);
  const [wanted, selectedOut] = [new Int32Array(600), new Int32Array(600)];
  const expected = attentionSync({ ...layer, ...tensors, selectedOut: wanted });
  const selected = wanted.slice();
  const pending = [
    attention({ ...layer, ...tensors, selectedOut }),
    attention({ ...small, ...tensors, index: undefined, sparse: true, selected }),
  ];
  for (const input of [...Object.values(tensors.index), selected]) input.fill(-7);
  for (const out of await Promise.all(pending)) expectSameBits(out, expected);
  expect(selectedOut).toEqual(wanted);
});

describe('bad input', () => {
  const dsa = { kind: 'dsa', heads: 2, dim: 16, topK: 2 };
  const { index, ...tensors } = tensorsOf({ ...small, indexer: dsa }, 2);
  const selected = Int32Array.of(0, -1, 1, 0);

  test.each([
    [{ sparse: true, window: 4 }, 'UNSUPPORTED', /window cannot go with sparse/],
    [{ sparse: true, indexer: dsa }, 'UNSUPPORTED', /sparse cannot go with an indexer/],
    [{ indexer: dsa, sharesKvWith: 0 }, 'UNSUPPORTED', /indexer cannot go with sharesKvWith/],
    [{ indexer: { ...dsa, kind: 'nsa' } }, RangeError, /indexer.kind/],
    [{ indexer: { ...dsa, blockSize: 4 } }, TypeError, /unknown field 'blockSize'/],
    [{ indexer: { ...dsa, dim: 12 } }, RangeError, /layers\[1\].indexer.dim must be a multiple of 8/],
    [{ indexer: { ...dsa, heads: 200 } }, RangeError, /indexer.heads/],
    [{ indexer: qsaOf(2 ** 30, 2 ** 30) }, RangeError, /topBlocks must select/],
    [{ indexer: { ...qsaOf(4, 4), dim: 32 } }, RangeError, /normGain must have one value per column/],
    [{ indexer: { ...qsaOf(4, 4), invFreq: ids(13) } }, RangeError, /invFreq must have at most/],
  ])('a layer is refused: %#', (fields, kind, message) => {
    expectError(() => new KvCache({ layers: [small, { ...small, ...fields }] }), kind, message);
  });

  test.each([
    [0, { selected: Int32Array.of(1, -1, 1, 0) }, RangeError, /selected\[0\] .* its token's, 0, got 1/],
    [0, { selected: Int32Array.of(0, -1, -2, 0) }, RangeError, /selected\[2\] .* got -2/],
    [0, { selected: Int32Array.of(0, -1, 1, 1) }, RangeError, /got 1 repeated in row 1/],
    [0, { selected: Int32Array.of(0, 0, 0) }, RangeError, /multiple of the tokens, 2, got 3/],
    [0, { selected: [0, -1, 1, 0] }, TypeError, /selected must be an Int32Array/],
    [0, {}, TypeError, /selected must be an Int32Array for a layer that is sparse/],
    [0, { selected, index }, TypeError, /index.q must be left out unless the layer has an indexer/],
    [1, { selected, index }, TypeError, /selected must be left out/],
    [1, { index: { ...index, weights: undefined } }, TypeError, /index.weights must be a Float32Array/],
    [1, { index: { ...index, k: index.q } }, RangeError, /index.k must have length 32/],
    [1, { index: { ...index, k: index.k.with(3, 1e6) } }, RangeError, /index.k\[3\] is too large for f16/],
    [1, { index: { ...index, q: index.q.with(3, Number.NaN) } }, RangeError, /index.q\[3\] must be finite/],
    [1, { index, selectedOut: new Int32Array(3) }, RangeError, /selectedOut must have length 4/],
  ])('a call is refused, and can be made again: %#', (layer, input, kind, message) => {
    const cache = new KvCache({
      layers: [
        { ...small, sparse: true },
        { ...small, indexer: dsa },
      ],
    });
    const running = cache.begin([{ sequence: cache.open([]), tokens: [1, 2] }]);
    expectError(() => running.attendSync(layer, { ...tensors, ...input }), kind, message);
    expectSameBits(
      running.attendSync(0, { ...tensors, selected }),
      running.attendSync(1, { ...tensors, index }),
    );
  });
});
