// pagewise's logits. It drives the engine itself, to choose what each pass holds, and to pass the short
// context length that test models claim.
import { loadEngine } from '../../../lib/gguf/engine.js';
import { KvCache, type Layer } from '../../../lib/index.js';
import type { Engine } from '../../../lib/model/engine.js';
import { answerWith } from '../child.js';
import { type Logits, planTexts, type Text } from './plan.js';

const CHUNK_TOKENS = 80;

/** Runs the texts side by side, from whatever the cache has, and gives the logits at their stops. */
async function run(engine: Engine, texts: Text[]): Promise<Logits> {
  const runs = texts.map(({ tokens, stops }) => ({
    tokens,
    stops,
    sequence: engine.cache.open(tokens.slice(0, stops[0])),
    logits: [] as Float32Array[],
  }));
  for (;;) {
    const running = runs.filter(({ stops, logits }) => logits.length < stops.length);
    if (running.length === 0) break;
    const rows = running.slice(0, engine.unpackedBecause ? 1 : undefined).map((own) => {
      const { sequence } = own;
      const stop = own.stops[own.logits.length] ?? 0;
      const planned = sequence.nextChunk(CHUNK_TOKENS).length || CHUNK_TOKENS;
      const end = Math.min(stop, sequence.length + planned);
      return {
        own,
        sequence,
        tokens: Int32Array.from(own.tokens.slice(sequence.length, end)),
        wantsLogits: end === stop,
      };
    });
    const results = await engine.run(rows, () => false);
    for (const row of rows) {
      if (row.wantsLogits) row.own.logits.push(Float32Array.from(results.get(row) ?? []));
    }
  }
  for (const { sequence } of runs) sequence.close();
  return runs.map(({ logits }) => logits);
}

const reachOf = (layer: Layer) => ('stateBytes' in layer ? 0 : (layer.window ?? layer.attentionChunk ?? 0));

function budgetOf(layer: Layer): number {
  if ('stateBytes' in layer || !layer.indexer) return 0;
  const { indexer } = layer;
  return indexer.kind === 'dsa' ? indexer.topK : indexer.topBlocks * indexer.blockSize;
}

/** A fault that the comparison must notice, or it shows nothing: each window or indexer takes one more. */
function widened(layer: Layer): Layer {
  if (!('stateBytes' in layer) && layer.indexer) {
    const { indexer } = layer;
    const more =
      indexer.kind === 'dsa'
        ? { ...indexer, topK: indexer.topK + 1 }
        : { ...indexer, topBlocks: indexer.topBlocks + 1 };
    return { ...layer, indexer: more };
  }
  if ('stateBytes' in layer || reachOf(layer) === 0) return layer;
  return { ...layer, [layer.window ? 'window' : 'attentionChunk']: reachOf(layer) + 1 };
}

/** Opens the model for the time of `use`. */
async function withEngine<Result>(
  { path, threads, withFault }: { path: string; threads: number; withFault: boolean },
  use: (engine: Engine, layers: readonly Layer[]) => Promise<Result>,
): Promise<Result> {
  let layers: readonly Layer[] = [];
  const engine = await loadEngine(
    { path, cache: {}, threads, chunkTokens: 3 * CHUNK_TOKENS, maxSequences: 3 },
    ({ layers: found }) => {
      layers = found;
      return new KvCache({
        layers: withFault ? found.map(widened) : found,
        keyType: 'f32',
        valueType: 'f32',
      });
    },
    async () => {},
  );
  try {
    return await use(engine, layers);
  } finally {
    engine.cache.close();
    await engine.close();
  }
}

/** Each text's last logits, one text at a time. */
async function runToEnds(engine: Engine, texts: Text[]): Promise<Logits> {
  const logits: Logits = [];
  for (const { tokens } of texts) logits.push(...(await run(engine, [{ tokens, stops: [tokens.length] }])));
  return logits;
}

const subject = {
  async logits(path: string, leastTokens: number, withFault: boolean) {
    const first = await withEngine({ path, threads: 1, withFault }, async (engine, layers) => {
      const { vocabSize, unpackedBecause, inexactBecause } = engine;
      const reach = Math.max(...layers.map(reachOf));
      const selects = Math.max(...layers.map(budgetOf));
      const texts = planTexts(Math.max(leastTokens, reach + 100, selects + 100), vocabSize);
      const packed = await run(engine, texts);
      const resumed = await runToEnds(engine, texts);
      return { texts, packed, resumed, reach, selects, vocabSize, unpackedBecause, inexactBecause };
    });
    const cold = await withEngine({ path, threads: 2, withFault }, (engine) =>
      runToEnds(engine, first.texts),
    );
    return { ...first, cold };
  },
};

export type Subject = typeof subject;

answerWith(subject);
