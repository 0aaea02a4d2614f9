import fc from 'fast-check';
import { expect, test } from 'vitest';
import { attention, attentionSync, capabilities, KvCache } from '../lib/index.js';
import { KV_TYPES } from '../lib/layer-types.js';
import { describeEachIsa } from './support/isas.js';
import { concat, expectSameBits, normals, relativeError, sliceTokens } from './support/numbers.js';
import { ids, step, tensorsOf } from './support/one-layer.js';
import { referenceAttention } from './support/reference.js';

const maybe = <Value>(arbitrary: fc.Arbitrary<Value>) => fc.option(arbitrary, { nil: undefined, freq: 2 });

const problems = (sizes: number[][], types: readonly string[], mostTokens: number) =>
  fc
    .record({
      kvHeads: fc.integer({ min: 1, max: 3 }),
      group: fc.integer({ min: 1, max: 7 }),
      dims: fc.constantFrom(...sizes),
      keyType: fc.constantFrom(...types),
      valueType: fc.constantFrom(...types),
      window: maybe(fc.integer({ min: 1, max: mostTokens })),
      softcap: maybe(fc.constantFrom(2, 50)),
      hasSinks: fc.boolean(),
      valueInKey: fc.boolean(),
      hadamard: fc.boolean(),
      tokens: fc.noBias(fc.integer({ min: 1, max: mostTokens })),
      seed: fc.nat(1e6),
    })
    .map(({ group, dims: [keyDim, valueDim], hasSinks, tokens, seed, ...rest }) => {
      const queryHeads = group * rest.kvHeads;
      const valueInKey = rest.valueInKey && valueDim <= keyDim;
      const sinks = hasSinks ? normals(queryHeads, seed) : undefined;
      const layer = {
        ...rest,
        queryHeads,
        keyDim,
        valueDim,
        sinks,
        valueInKey,
        valueType: valueInKey ? rest.keyType : rest.valueType,
      };
      return { layer, tokens, seed };
    });

describeEachIsa((isa) => {
  test('f32 agrees with float64 on any shape', () => {
    const sizes = [
      [8, 8],
      [24, 40],
      [80, 80],
      [192, 128],
      [320, 256],
      [576, 512],
      [1024, 8],
    ];
    const property = fc.property(
      problems(sizes, ['f32'], 70),
      fc.nat(),
      fc.boolean(),
      (problem, skip, causal) => {
        const { q, k, v } = tensorsOf(problem.layer, problem.tokens, problem.seed);
        const queries = sliceTokens(q, problem.tokens, skip % problem.tokens, problem.tokens);
        const options = {
          ...problem.layer,
          q: queries,
          k,
          v,
          causal: causal || problem.layer.window !== undefined,
        };
        expect(relativeError(attentionSync({ ...options, isa }), referenceAttention(options))).toBeLessThan(
          2e-6,
        );
      },
    );
    fc.assert(property, { seed: 1, numRuns: 40 });
  });

  // Against what was stored, the only rounding left is that of q for quantised keys and of the weights for
  // quantised values: to 16 bits, or to 8 with the instructions named.
  test('every pair of types agrees with float64 on the stored values', () => {
    const property = fc.property(
      problems(
        [
          [32, 32],
          [96, 64],
          [64, 128],
        ],
        KV_TYPES,
        70,
      ),
      (problem) => {
        const layer = { ...problem.layer, window: undefined };
        const tensors = tensorsOf(problem.layer, problem.tokens, problem.seed);
        const cache = new KvCache({ layers: [layer], isa });
        const sequence = cache.open(ids(problem.tokens));
        const { out } = step(cache, tensors, problem.tokens, [[sequence, problem.tokens]]);
        const roundsQueries = /vdpbf16ps|vpdpbusd|sdot/.test(cache.explain()[0].kernel);
        const types = `${layer.keyType} ${layer.valueType}`;
        // With one scale for a row, a query's steps are coarser, and i8 may round the weights to 8 bits too.
        const limit = /i8|i16/.test(types)
          ? roundsQueries
            ? 1.5e-2
            : 2e-4
          : roundsQueries
            ? 1e-2
            : types.includes('q')
              ? 1e-4
              : 2e-6;
        expect(
          relativeError(out, referenceAttention({ ...layer, q: tensors.q, ...sequence.read(0) })),
        ).toBeLessThan(limit);
        cache.close();
      },
    );
    fc.assert(property, { seed: 2, numRuns: 100 });
  });

  test('chunking, batching, thread count and reuse leave every bit as it is', () => {
    const chunks = fc.array(fc.oneof(fc.constant(1), fc.integer({ min: 2, max: 300 })), {
      minLength: 3,
      maxLength: 3,
    });
    const threads = fc.integer({ min: 1, max: 16 });
    const property = fc.property(
      problems(
        [
          [32, 32],
          [64, 32],
        ],
        KV_TYPES,
        900,
      ),
      chunks,
      threads,
      (problem, counts, threads) => {
        const { layer, tokens } = problem;
        const tensors = tensorsOf(problem.layer, problem.tokens, problem.seed);
        const whole = attentionSync({ ...layer, ...tensors, isa, threads: 1 });
        const cache = new KvCache({ layers: [layer], isa, threads, checkpointInterval: 2 ** 20 });
        const open = [];
        // Each newcomer reuses what the others have committed, and then runs in their batch.
        for (let turn = 0; turn < 6 || open.some((sequence) => sequence.length < tokens); turn++) {
          if (turn < 6 && turn % 2 === 0) open.push(cache.open(ids(tokens)));
          const rows = open
            .map((sequence, i) => [
              sequence,
              sequence.nextChunk(counts[(turn + i) % 3] + (turn >> 3) * 16).length,
            ])
            .filter(([, count]) => count > 0);
          if (rows.length === 0) continue;
          const { out, ranges } = step(cache, tensors, tokens, rows);
          expectSameBits(out, concat(ranges.map(([start, end]) => sliceTokens(whole, tokens, start, end))));
        }
        expect(cache.stats().reusedTokens).toBeGreaterThanOrEqual(Math.min(1, tokens - 1));
        cache.close();
      },
    );
    fc.assert(property, { seed: 3, numRuns: 20 });
  });
});

const small = { queryHeads: 4, kvHeads: 2, keyDim: 64 };
const smallTensors = tensorsOf({ ...small, valueDim: 64 }, 40, 1);

test('attention gives the bits of attentionSync, and fills out', async () => {
  const out = new Float32Array(smallTensors.q.length);
  expect(await attention({ ...small, ...smallTensors, out })).toBe(out);
  expectSameBits(out, attentionSync({ ...small, ...smallTensors }));
});

test('out may be q', () => {
  const q = smallTensors.q.slice();
  expectSameBits(
    attentionSync({ ...small, ...smallTensors, q, out: q }),
    attentionSync({ ...small, ...smallTensors }),
  );
});

test('logits far apart neither overflow nor lose the winner', () => {
  const options = { ...small, ...smallTensors, scale: 1e4 };
  expect(relativeError(attentionSync(options), referenceAttention(options))).toBeLessThan(1e-4);
});

test('tokens of a media span see ahead within it', () => {
  const layer = { ...small, window: 12, bidirectionalMedia: true };
  const media = [
    { start: 5, end: 25, id: 'a' },
    { start: 25, end: 28, id: 'b' },
  ];
  const cache = new KvCache({ layers: [layer], keyType: 'f32', valueType: 'f32' });
  const sequence = cache.open(ids(40), { media });
  const parts = [];
  while (sequence.length < 40) {
    parts.push(step(cache, smallTensors, 40, [[sequence, sequence.nextChunk(8).length]]));
  }
  expect(parts.map(({ ranges }) => ranges[0][1])).toEqual([5, 25, 32, 40]);
  const out = concat(parts.map((part) => part.out));
  expect(relativeError(out, referenceAttention({ ...layer, ...smallTensors, media }))).toBeLessThan(2e-6);
});

test('the default instruction set is one that this CPU has, and explain names it', () => {
  const { isa, isas } = capabilities();
  expect(isas).toEqual(expect.arrayContaining([isa, 'portable']));
  expect(new KvCache({ layers: [small] }).explain()[0].kernel).toMatch(new RegExp(`^${isa} `));
});
