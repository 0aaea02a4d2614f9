import { expect, test } from 'vitest';
import { attentionSync, estimateBytes, KvCache } from '../lib/index.js';
import { DiskStore } from '../lib/store/index.js';
import { expectError } from './support/errors.js';
import { temporaryFolder } from './support/folders.js';
import { describeEachIsa } from './support/isas.js';
import { concat, expectSameBits, randomTokens, relativeError } from './support/numbers.js';
import { gather, ids, tensorsOf } from './support/one-layer.js';
import { referenceAttention } from './support/reference.js';
import { full, PAGE_BYTES, ToyModel } from './support/toy-model.js';

describeEachIsa((isa) => {
  test.each([1, 24, 64, 270, 8192])(
    'chunks of %i match float64, however the tokens come',
    (attentionChunk) => {
      const tokens = 300;
      const layer = { ...full, attentionChunk, keyType: 'f32', valueType: 'f32' };
      const tensors = tensorsOf(layer, tokens);
      const whole = attentionSync({ ...layer, ...tensors, isa });
      expect(relativeError(whole, referenceAttention({ ...layer, ...tensors }))).toBeLessThan(1e-6);
      const cache = new KvCache({ layers: [layer], isa });
      const sequence = cache.open([]);
      const parts = [23, 1, 1, 100, 144, 1, 1, 29].map((count) => {
        const input = gather(tensors, tokens, [[sequence.length, sequence.length + count]]);
        const step = cache.begin([{ sequence, tokens: ids(count) }]);
        const out = step.attendSync(0, input);
        step.commit();
        return out;
      });
      expectSameBits(concat(parts), whole);
    },
  );
});

test('a long sequence holds about one chunk of pages', () => {
  const layers = [{ ...full, attentionChunk: 64 }];
  const model = new ToyModel({ layers, maxBytes: estimateBytes({ layers }, 2000, 32) });
  expect(model.cache.stats().maxBytes).toBe(7 * PAGE_BYTES);
  const sequence = model.cache.open(randomTokens(2000, 1));
  model.prefill(sequence, 32);
  expect(model.cache.stats().liveBytes).toBe(4 * PAGE_BYTES);
  expectError(() => sequence.read(0, 1900), 'WINDOW_EVICTED');
});

test('a store gives chunked layers their own keys, and restores them exactly', async () => {
  const prompt = randomTokens(600, 2);
  const store = new DiskStore(temporaryFolder());
  const reusedBy = async (visibility) => {
    const model = new ToyModel({ layers: [{ ...full, ...visibility }, full], store, modelId: 'toy' });
    await model.cache.prefetch(prompt);
    const { reused } = model.serve(prompt);
    await model.cache.flush();
    return reused;
  };
  for (const visibility of [{}, { window: 40 }, { attentionChunk: 40 }, { attentionChunk: 41 }]) {
    expect(await reusedBy(visibility)).toBe(0);
    expect(await reusedBy(visibility)).toBe(599);
  }
});

test.each([
  [{ attentionChunk: 0 }, RangeError, /attentionChunk must be an integer from 1/],
  [{ window: 8 }, 'UNSUPPORTED', /attentionChunk cannot go with window/],
  [{ bidirectionalMedia: true }, 'UNSUPPORTED', /attentionChunk cannot go with bidirectionalMedia/],
  [{ sparse: true }, 'UNSUPPORTED', /attentionChunk cannot go with sparse/],
  [{ causal: false }, RangeError, /attentionChunk must be left out when causal is false/],
])('%j is refused with chunks', (extra, kind, message) => {
  expectError(
    () => attentionSync({ ...full, ...tensorsOf(full, 3), attentionChunk: 8, ...extra }),
    kind,
    message,
  );
});
