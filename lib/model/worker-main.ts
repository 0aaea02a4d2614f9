// A model's worker: it loads an engine, and then runs passes and draws tokens until it is closed.
import { createHash } from 'node:crypto';
import { workerData } from 'node:worker_threads';
import { type CacheOptions, capabilities, KvCache, type Layer } from '../index.js';
import { toMachine } from '../machine.js';
import type { Store } from '../store/store.js';
import { automaticBytes, estimator, lengthWithin } from './cache-size.js';
import type { Engine, LoadEngine, MakeCache } from './engine.js';
import { entryOf } from './entry.js';
import { Grammars } from './grammar.js';
import type { CallerCalls, Loaded, Settings, WorkerCalls, WorkerData } from './protocol.js';
import type { Remote } from './rpc.js';
import { Scheduler } from './scheduler.js';
import { connectToParent } from './thread.js';
import { startTokenizer } from './tokenizer-thread.js';
import { Weights } from './weights.js';

/** A store belongs to the caller, so its calls cross to there. */
function storeOf(caller: Remote<CallerCalls>, maxBytes: number | undefined): Store {
  return { maxBytes, get: caller.get, set: caller.set, has: caller.has, delete: caller.delete };
}

/** Models of different shapes never had the same keys, so each may own a `modelId`. */
function bindingKey(modelId: string, layers: readonly Layer[]): string {
  const shapes = layers.map((layer) =>
    'stateBytes' in layer ? [layer.stateBytes] : [layer.queryHeads, layer.kvHeads, layer.keyDim],
  );
  return createHash('sha256')
    .update(JSON.stringify(['pagewise weights', modelId, shapes]))
    .digest('hex');
}

/** Nothing that a pass has computed from changed files may be reported or saved, so the worker ends at once. */
function guarded(engine: Engine, weights: Weights): Engine {
  const run: Engine['run'] = async (rows, abandoned) => {
    try {
      return await engine.run(rows, abandoned);
    } finally {
      await new Promise<void>((resolve) => process.nextTick(() => resolve(weights.check())));
    }
  };
  return { ...engine, run };
}

async function load(loadEngine: LoadEngine, caller: Remote<CallerCalls>, settings: Settings) {
  const { store, chunkTokens, maxSequences } = settings;
  const { maxBytes, ...given } = settings.cache;
  const { cores, threads: most } = capabilities();
  const threads = Math.min(toMachine(given).threads || cores, most);
  const weights = new Weights(store !== undefined);
  const layout: CacheOptions = { ...given, layers: [] };
  const bytesFor = estimator(layout);
  let binding: Loaded['binding'];

  const makeCache: MakeCache = ({ layers, contextLength, stateFormat }) => {
    layout.layers = layers;
    const { modelId = weights.hash } = given;
    // A wrong modelId is left as it is, for the cache to refuse.
    const isTagged = stateFormat && modelId && typeof modelId === 'string';
    const tagged = isTagged ? JSON.stringify([modelId, stateFormat]) : modelId;
    if (weights.hash && tagged) binding = { key: bindingKey(tagged, layers), weights: weights.hash };
    const needs = { contextLength, maxSequences, weightsBytes: weights.bytes };
    return new KvCache({
      ...layout,
      maxBytes: maxBytes === 'auto' ? automaticBytes(bytesFor, needs) : maxBytes,
      modelId: tagged,
      store: store && storeOf(caller, store.maxBytes),
    });
  };
  const engine = await loadEngine({ ...settings, cache: given, threads }, makeCache, (...files) =>
    weights.watch(...files),
  );
  weights.check({ isLoading: true });
  const limits = {
    chunkTokens,
    maxSequences: Math.min(maxSequences, engine.maxSequences),
    hasState: layout.layers.some((layer) => 'stateBytes' in layer),
    bytesFor,
  };
  return { engine: guarded(engine, weights), limits, binding };
}

/** The main function of an engine's worker file. */
export function runWorker(loadEngine: LoadEngine): void {
  let started: { engine: Engine; scheduler: Scheduler } | undefined;
  const caller: Remote<CallerCalls> = connectToParent({
    async load(settings) {
      const { engine, limits, binding } = await load(loadEngine, caller, settings);
      const { cache, vocabSize, contextLength, unpackedBecause, inexactBecause } = engine;
      const source = settings.tokenizer
        ? { entry: entryOf('tokenizer-files-worker', import.meta.url), data: settings.tokenizer }
        : engine.tokenizer;
      const { tokenizerPort } = workerData as WorkerData;
      const { vocabulary, sampling = {} } =
        (source && (await startTokenizer(source, tokenizerPort, vocabSize))) ?? {};
      const scheduler = new Scheduler(engine, new Grammars(vocabulary), limits, caller.report.asEvent);
      started = { engine, scheduler };

      const stats = scheduler.stats();
      const info = {
        vocabSize,
        contextLength,
        cacheLength: lengthWithin(stats.maxBytes, limits.bytesFor),
        maxSequences: limits.maxSequences,
        layers: cache.explain(),
        unpackedBecause,
        inexactBecause,
        sampling,
      };
      return { info, stats, vocabulary, binding };
    },
    submit: (request) => started?.scheduler.submit(request),
    expect: (expected) => started?.scheduler.expect(expected),
    cancel: (id) => started?.scheduler.cancel(id),
    pause: (id, isPaused) => started?.scheduler.pause(id, isPaused),
    flush: async (strict) => started?.scheduler.flushStore(strict),
    async close() {
      await started?.scheduler.drain();
      await started?.engine.cache.flush();
      started?.engine.cache.close();
      await started?.engine.close();
      // On a worker this ends only the thread, and its tokenizer's.
      process.exit();
    },
  } satisfies WorkerCalls);
}
