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

/** A fault that the comparison must notice, or it shows nothing: each window sees one key more. */
function widened(layer: Layer): Layer {
  if ('stateBytes' in layer || reachOf(layer) === 0) return layer;
  return { ...layer, [layer.window ? 'window' : 'attentionChunk']: reachOf(layer) + 1 };
}

const subject = {
  async logits(path: string, leastTokens: number, withFault: boolean) {
    let layers: readonly Layer[] = [];
    const settings = { path, cache: {}, threads: 1, chunkTokens: 3 * CHUNK_TOKENS, maxSequences: 3 };
    const engine = await loadEngine(
      settings,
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
      const reach = Math.max(...layers.map(reachOf));
      const texts = planTexts(Math.max(leastTokens, reach + 100), engine.vocabSize);
      const packed = await run(engine, texts);
      // The last stop again, alone and from the cache.
      const resumed: Logits = [];
      for (const { tokens } of texts)
        resumed.push(...(await run(engine, [{ tokens, stops: [tokens.length] }])));
      const { vocabSize, unpackedBecause } = engine;
      return { texts, packed, resumed, reach, vocabSize, unpackedBecause };
    } finally {
      engine.cache.close();
      await engine.close();
    }
  },
};

export type Subject = typeof subject;

answerWith(subject);
