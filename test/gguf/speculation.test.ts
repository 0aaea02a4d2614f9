// Speculation changes nothing but the number of passes.
import fc from 'fast-check';
import { describe, expect, onTestFinished } from 'vitest';
import { loadModel } from '../../lib/gguf/index.js';
import { estimateBytes } from '../../lib/index.js';
import { collect } from '../onnx/support/models.js';
import { MemoryStore } from '../store/support.js';
import { openEngine, test } from './support/engine.js';
import { OWN_PRODUCTS } from './support/exact.js';
import { FIXTURES } from './support/fixtures.js';
import { writeRandomModel } from './support/random-models.js';
import { type Asked, oracle, schedule } from './support/scheduled.js';

const STOP = 159;
const token = fc.nat(155);
const sometimes = <Value>(value: fc.Arbitrary<Value>) => fc.option(value, { nil: undefined, freq: 2 });
const REQUEST = fc.record({
  prompt: fc
    .tuple(fc.nat(40), fc.array(token, { minLength: 1, maxLength: 20 }))
    .map(([shared, own]) => [...FIXTURES[0].ids.slice(0, shared), ...own]),
  cancelAt: fc
    .option(fc.integer({ min: 1, max: 30 }), { nil: undefined })
    .chain((at) => fc.constantFrom(at, undefined, undefined)),
  options: fc.record({
    maxTokens: fc.integer({ min: 1, max: 70, noBias: true }),
    stopTokens: fc
      .array(token, { maxLength: 2 })
      .map((stops) => [STOP, ...stops.filter((stop) => stop > 40)]),
    temperature: fc.constantFrom(0, 0.3, 1, 2),
    topK: fc.constantFrom(0, 3, 40),
    topP: fc.constantFrom(1, 0.9),
    minP: fc.constantFrom(0, 0.05),
    seed: fc.nat(),
    repetitionPenalty: fc.constantFrom(1, 1.3),
    presencePenalty: fc.constantFrom(0, 0.5),
    frequencyPenalty: fc.constantFrom(0, -0.2, 0.4),
    logprobs: fc.nat(3),
    grammar: sometimes(
      fc.constantFrom('root ::= ("abcdefgh" [a-l] "lkjihg" [a-c]*){2,6}', 'root ::= [a-d]+ "l"'),
    ),
  }),
});
const CASE = fc.record({
  requests: fc.array(REQUEST, { minLength: 1, maxLength: 5 }),
  isSmall: fc.boolean(),
  chunkTokens: fc.constantFrom(1, 7, 64),
  draftLength: fc.integer({ min: 1, max: 23 }),
  spoilt: fc.infiniteStream(fc.noBias(fc.nat(7))),
});

/** Replies that start together in the small cache and outgrow it, where all layers keep every token. */
const crowded = () => ({
  requests: [1, 2, 3, 4].map((seed) => ({
    prompt: [seed, ...FIXTURES[0].ids.slice(0, 20)],
    cancelAt: undefined,
    options: { maxTokens: 100, stopTokens: [], temperature: 1, seed, logprobs: 1 },
  })),
  isSmall: true,
  chunkTokens: 64,
  draftLength: 5,
  spoilt: Array.from({ length: 10_000 }, (_, i) => i % 8).values(),
});

const MODELS = [
  ...FIXTURES.map(({ name, path }) => ({ name, pathOf: async () => path, runs: 25 })),
  ...(['mla', 'mamba', 'gptOss', 'glm'] as const).map((name) => ({
    name,
    pathOf: () => writeRandomModel(name, name === 'glm' ? 4 : 2),
    runs: 8,
  })),
];

const withOptions = (requests: Asked[], more: (id: number) => object) =>
  requests.map((asked, id) => ({ ...asked, options: { ...asked.options, ...more(id) } }));
const commonLength = (a: number[], b: number[]) => [...a, -1].findIndex((token, at) => token !== b[at]);

describe.skipIf(!OWN_PRODUCTS)('with and without speculation', () => {
  test.each(MODELS)('$name gives the same tokens and log-probabilities', async ({ pathOf, runs }) => {
    const path = await pathOf();
    const large = await openEngine(path, OWN_PRODUCTS);
    const maxBytes = Math.ceil(1.05 * estimateBytes({ layers: large.layers }, 130, 1));
    const small = await openEngine(path, { ...OWN_PRODUCTS, maxBytes });
    const seen = ['oracle', 'own'].map(() => ({ accepted: 0, rejected: 0, preemptions: 0 }));

    const property = fc.asyncProperty(
      CASE,
      async ({ requests, isSmall, chunkTokens, draftLength, spoilt }) => {
        const plain = await schedule(
          large,
          withOptions(requests, () => ({ speculate: false })).map((asked) => ({
            ...asked,
            cancelAt: undefined,
          })),
        );
        expect(plain.stats.draftedTokens).toBe(0);
        const outputs = plain.replies.map(({ tokens }) => tokens);
        const spoils = () => spoilt.next().value === 0;
        const predicted = (id: number) => ({
          prediction: outputs[id].map((one) => (spoils() ? one ^ 1 : one)),
        });
        const engine = isSmall ? small : large;
        for (const [way, drafting] of [oracle(outputs, draftLength, spoils), undefined].entries()) {
          engine.cache.clear();
          const { replies, stats } = await schedule(engine, withOptions(requests, predicted), {
            chunkTokens,
            drafting,
          });
          for (const [id, { tokens, logprobs, end }] of replies.entries()) {
            const expected = plain.replies[id];
            const isCancelled = tokens.length >= requests[id].cancelAt;
            const length = isCancelled ? tokens.length : undefined;
            expect({ tokens, logprobs }).toEqual({
              tokens: expected.tokens.slice(0, length),
              logprobs: expected.logprobs.slice(0, length),
            });
            if (!isCancelled) expect({ ...end, drafts: undefined }).toEqual(expected.end);
          }
          seen[way].accepted += stats.acceptedTokens;
          seen[way].rejected += stats.draftedTokens - stats.acceptedTokens;
          seen[way].preemptions += stats.preemptions;
        }
      },
    );
    await fc.assert(property, { seed: 25, numRuns: runs + 1, examples: [[crowded()]], endOnFailure: true });
    for (const counts of seen) expect(Math.min(counts.accepted, counts.rejected)).toBeGreaterThan(0);
    expect(seen[0].preemptions).toBeGreaterThan(0);
  });

  test.each(FIXTURES)('$name leaves the same in the cache and the store', async ({ path, ids }) => {
    const prompt = ids.slice(0, 20);
    const run = async (stopTokens: number[], drafting?: ReturnType<typeof oracle>) => {
      const store = new MemoryStore();
      const engine = await openEngine(path, { ...OWN_PRODUCTS, store, modelId: 'tiny' });
      const options = { maxTokens: 60, temperature: 2, seed: 1, stopTokens, speculate: Boolean(drafting) };
      const { replies, stats } = await schedule(engine, [{ prompt, options }], { drafting });
      return { ...replies[0], stats, records: store.records, cache: engine.cache };
    };
    const { tokens: whole } = await run([]);
    // It stops in the middle of a draft, and the last page has had rejected tokens.
    const length = whole.findLastIndex((one, at) => at < 55 && whole.indexOf(one) === at);
    let turn = 0;
    const plain = await run([whole[length]]);
    const drafted = await run(
      [whole[length]],
      oracle([whole], 9, () => ++turn % 13 === 0),
    );
    expect(drafted.tokens).toEqual(whole.slice(0, length));
    expect(drafted.stats.draftedTokens).toBeGreaterThan(drafted.stats.acceptedTokens);
    expect(drafted.stats).toMatchObject({
      computedTokens: plain.stats.computedTokens,
      checkpoints: plain.stats.checkpoints,
    });
    expect(plain.records.size).toBeGreaterThan(0);
    expect(drafted.records).toEqual(plain.records);

    const text = [...prompt, ...drafted.tokens];
    expect(drafted.cache.open([...prompt, ...whole]).reuse).toMatchObject({
      matched: text.length,
      reused: text.length,
    });
    for (let at = prompt.length; at < text.length; at++) {
      const spoilt = [...text.slice(0, at), text[at] ^ 1, 0];
      expect(drafted.cache.open(spoilt).reuse.matched).toBe(commonLength(spoilt, text));
    }
  });

  test('a model counts its drafts, and takes none from another request', async () => {
    const { path, ids } = FIXTURES[0];
    const model = await loadModel(path, { ...OWN_PRODUCTS, threads: 1 });
    onTestFinished(() => model.close());
    const options = { maxTokens: 100, temperature: 5, seed: 3 };
    const expected = await collect(model.generate(ids.slice(0, 5), { ...options, speculate: false }));
    expect(model.stats()).toMatchObject({ steps: 100, draftedTokens: 0, acceptedTokens: 0 });

    const predicted = model.generate(ids.slice(0, 5), { ...options, prediction: expected });
    expect(await collect(predicted)).toEqual(expected);
    const { acceptedTokens } = predicted;
    expect(acceptedTokens).toBeGreaterThan(50);
    expect(model.stats()).toMatchObject({
      steps: 200 - acceptedTokens,
      draftedTokens: acceptedTokens,
      acceptedTokens,
    });

    const again = model.generate(ids.slice(0, 5), options);
    expect(await collect(again)).toEqual(expected);
    expect(again.acceptedTokens).toBeLessThan(5);
  });
});

test('a model whose logits depend on the pass drafts nothing', async () => {
  const model = await loadModel(FIXTURES[0].path, { isa: 'portable', threads: 1 });
  onTestFinished(() => model.close());
  const prediction = await collect(model.generate([1], { maxTokens: 30 }));
  await collect(model.generate([1], { maxTokens: 30, prediction }));
  expect(model.info.inexactBecause).toBeDefined();
  expect(model.stats()).toMatchObject({ generatedTokens: 60, draftedTokens: 0 });
});
