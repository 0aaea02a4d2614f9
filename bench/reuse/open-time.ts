// The time of `open` in a crowded cache.
import { Bench } from 'tinybench';
import { gemma, llama, qwen } from '../../examples/models.js';
import { estimateBytes, KvCache, type Layer } from '../../lib/index.js';
import { text } from '../agent-trace.js';
import { storePrompt } from '../fill.js';
import { startRecording } from '../results/recorder.js';
import { verdict } from '../verdict.js';

/** The same kinds of layer with tiny heads and states: `open` touches no page, and 10,000 prompts must fit. */
function miniature(layers: Layer[]): Layer[] {
  return layers.map((layer) =>
    'stateBytes' in layer
      ? { stateBytes: 8 }
      : { queryHeads: 1, kvHeads: 1, keyDim: 8, window: layer.window, sharesKvWith: layer.sharesKvWith },
  );
}

function timeOpen(cache: KvCache, prompt: number[]): number {
  let sequence = cache.open([]);
  const bench = new Bench({ time: 300 });
  const open = (): void => {
    sequence = cache.open(prompt);
  };
  bench.add('open', open, { beforeEach: () => sequence.close() });
  const result = bench.runSync()[0]?.result;
  if (result?.state !== 'completed' || sequence.length < prompt.length - 8)
    throw new Error('the prompt was not reused');
  sequence.close();
  return result.latency.p50;
}

export function openTable(): void {
  console.log('Median time of open on a cached 40,000-token prompt\n');
  const print = startRecording('reuse-open', [
    'Layout      ',
    'Alone, ms',
    'With 10,000 prompts, ms',
    'Target',
  ]);
  for (const model of [llama, gemma, qwen]) {
    const layers = miniature(model.layers);
    const cache = new KvCache({ layers, maxBytes: estimateBytes({ layers }, 2 ** 22) + 2 ** 30 });
    const add = (prompt: number[]): void => {
      const sequence = cache.open(prompt);
      storePrompt(cache, layers, sequence);
      sequence.close();
    };
    const prompt = text(40_000);
    add(prompt);
    const alone = timeOpen(cache, prompt);
    // Half start from nothing, and half branch off all along the prompt.
    for (let i = 0; i < 10_000; i++) add([...prompt.slice(0, i % 2 ? 4 * i : 0), ...text(20)]);
    const crowded = timeOpen(cache, prompt);
    print([
      model.name,
      alone,
      crowded,
      verdict(Math.max(alone, crowded) < 1 && cache.stats().evictedBytes === 0),
    ]);
    cache.close();
  }
}
