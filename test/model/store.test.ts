// The scheduler, which both engines share, against a store that is slower than the model.
import { expect, onTestFinished, test, vi } from 'vitest';
import { startModel } from '../../lib/model/model.js';
import { processHost } from '../../lib/model/process-host.js';
import { toOptions } from '../../lib/model/settings.js';
import { collect } from '../onnx/support/models.js';
import { WatchedStore } from '../store/watched.js';
import { DIM } from './support/script.js';

const PAGE_BYTES = 16 * 2 * DIM * 2;
const PATIENCE = { timeout: 60_000, interval: 5 };

async function load(store: WatchedStore, options = {}) {
  const settings = toOptions({ store, modelId: 'counts', storeTimeoutMs: 60_000, ...options });
  const model = await startModel(
    processHost(new URL('support/engine.ts', import.meta.url)),
    'counts',
    settings,
  );
  onTestFinished(() => model.close());
  return model;
}

test('requests wait while saves are behind, so none is lost, and a strict flush tells when one is', async () => {
  const store = new WatchedStore();
  const model = await load(store, { maxSequences: 2 });
  const release = store.block('set');
  const all = Promise.all(Array.from({ length: 100 }, (_, i) => model.logits([i, 1])));
  await vi.waitFor(() => expect(model.stats().store.queued).toBeGreaterThanOrEqual(4), PATIENCE);
  // A round trip for each, in which a worker that did not wait would have run a pass.
  for (let i = 0; i < 10; i++) await model.tokenizer.encode('a');
  expect(model.stats().store.queued).toBeLessThanOrEqual(5);
  release();
  await all;
  await model.flush({ strict: true });
  // Two for each prompt, and one that binds the modelId to the weights.
  expect(store.records.size).toBe(201);

  store.before = (method) => method === 'set' && Promise.reject(new Error('disk full'));
  await model.logits([200, 1]);
  await model.flush();
  await expect(model.flush({ strict: true })).rejects.toMatchObject({
    name: 'PagewiseError',
    code: 'NOT_SAVED',
  });
});

test('a crowded cache evicts nothing before it is saved, and has room to bring it back', async () => {
  const store = new WatchedStore();
  store.before = (method) => method === 'set' && new Promise((resolve) => setTimeout(resolve, 2));
  const model = await load(store, { maxBytes: 8 * PAGE_BYTES, maxSequences: 4 });
  const prompts = Array.from({ length: 12 }, (_, i) => [250 - i, 1]);
  const replies = await Promise.all(
    prompts.map((prompt) => collect(model.generate(prompt, { maxTokens: 90 }))),
  );
  expect(model.stats().preemptions).toBeGreaterThan(0);
  for (const [i, prompt] of prompts.entries()) {
    const generation = model.generate([...prompt, ...replies[i], 0], { maxTokens: 1 });
    await collect(generation);
    expect(generation.reuse.reused).toBe(91);
  }
  await model.flush({ strict: true });
  expect(model.stats().liveBytes).toBe(0);
});
