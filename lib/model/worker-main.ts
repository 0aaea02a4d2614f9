// A model's worker: it loads an engine, and then takes commands until it is closed.
import { once } from 'node:events';
import { type MessagePort, parentPort } from 'node:worker_threads';
import * as check from '../checks.js';
import { type CacheOptions, capabilities, estimateBytes, KvCache } from '../index.js';
import { toMachine } from '../machine.js';
import type { Engine, LoadEngine } from './engine.js';
import { Grammars } from './grammar.js';
import {
  type Command,
  type Event,
  type Loaded,
  type Message,
  type Settings,
  serializeError,
} from './protocol.js';
import { Scheduler } from './scheduler.js';
import { storeProxy } from './store-bridge.js';
import { packVocabulary } from './tokenizer.js';

function longestThat(fits: (tokens: number) => boolean): number {
  let length = 0;
  for (let step = check.MAX_TOKENS / 2; step >= 1; step /= 2) if (fits(length + step)) length += step;
  return length;
}

/**
 * `estimateBytes` for one sequence, memoised: the scheduler asks on every pass, and each call checks all the
 * layers.
 */
function estimator(options: CacheOptions): (tokens: number) => number {
  const known = new Map<number, number>();
  return (tokens) => {
    // The scheduler shrinks chunks as far as it must, so a step of one token sets the limit.
    const bytes = known.get(tokens) ?? estimateBytes(options, Math.min(tokens, check.MAX_TOKENS), 1);
    known.set(tokens, bytes);
    return bytes;
  };
}

async function load(loadEngine: LoadEngine, port: MessagePort, { store, tokenizer, ...settings }: Settings) {
  const given = tokenizer && (await (await import('./tokenizer-files.js')).readTokenizer(tokenizer));
  const threads = Math.min(toMachine(settings.cache).threads || Infinity, capabilities().threads);
  const layout: CacheOptions = { ...settings.cache, layers: [] };
  const engine = await loadEngine({ ...settings, threads }, (layers, stateFormat) => {
    layout.layers = layers;
    const { modelId } = layout;
    // A wrong modelId is left as it is, for the cache to refuse.
    const tagged = stateFormat && modelId && typeof modelId === 'string';
    return new KvCache({
      ...layout,
      modelId: tagged ? JSON.stringify([modelId, stateFormat]) : modelId,
      store: store && storeProxy(port, store.maxBytes),
    });
  });
  if (given) engine.tokenizer = given;
  const limits = {
    chunkTokens: settings.chunkTokens,
    maxSequences: Math.min(settings.maxSequences, engine.maxSequences),
    hasState: layout.layers.some((layer) => 'stateBytes' in layer),
    bytesFor: estimator(layout),
  };
  return { engine, limits };
}

function encode({ tokenizer }: Engine, { id, text, options }: Command & { kind: 'encode' }): Event {
  try {
    return { kind: 'ended', id, encoded: tokenizer?.encode(text, options) };
  } catch (error) {
    return { kind: 'ended', id, error: serializeError(error) };
  }
}

async function start(loadEngine: LoadEngine, port: MessagePort, settings: Settings): Promise<Loaded> {
  const { engine, limits } = await load(loadEngine, port, settings);
  const { cache, vocabSize, contextLength, unpackedBecause, tokenizer } = engine;
  const post = (message: Message): void => port.postMessage(message);
  const vocabulary = tokenizer && packVocabulary(tokenizer, vocabSize);
  const scheduler = new Scheduler(engine, new Grammars(vocabulary), limits, post);

  port.on('message', async (command: Command) => {
    if (command.kind === 'submit') scheduler.submit(command.request);
    if (command.kind === 'cancel') scheduler.cancel(command.id);
    if (command.kind === 'flush') await scheduler.flushStore(command.id, command.strict);
    if (command.kind === 'encode')
      post({ kind: 'report', events: [encode(engine, command)], stats: scheduler.stats() });
    if (command.kind === 'close') {
      await scheduler.drain();
      await cache.flush();
      cache.close();
      await engine.close();
      port.close();
    }
  });

  const stats = scheduler.stats();
  const cacheLength = longestThat((tokens) => limits.bytesFor(tokens) <= stats.maxBytes);
  const info = { vocabSize, contextLength, cacheLength, layers: cache.explain(), unpackedBecause };
  return { kind: 'loaded', info, stats, vocabulary };
}

/** The main function of an engine's worker file. */
export async function runWorker(loadEngine: LoadEngine): Promise<void> {
  const port = parentPort as MessagePort;
  const [settings] = await once(port, 'message');
  try {
    port.postMessage(await start(loadEngine, port, settings));
  } catch (error) {
    port.postMessage({ kind: 'refused', error: serializeError(error) } satisfies Message);
    port.close();
  }
}
