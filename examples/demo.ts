// A long system prompt and a few turns, on the layers of three real models. Random tensors stand in for the
// dense layers, so the times are those of attention and the cache alone.
import { normals } from '../lib/bench/random.js';
import { startTable } from '../lib/bench/table.js';
import { KvCache, type Layer, type Reuse } from '../lib/index.js';
import { gemma, llama, qwen } from './models.js';

const random = normals(2 ** 24);
const text = (length: number): number[] => Array.from({ length }, () => Math.floor(Math.random() * 100_000));

const system = text(1000);
const first = [...system, ...text(40)];
const turns: [string, number[]][] = [
  ['first question', first],
  ['follow-up', [...first, ...text(60)]],
  ['edited question', [...system, ...text(50)]],
];

/** Runs a prompt, and returns the last layer's output for its last token. */
async function prefill(
  cache: KvCache,
  layers: Layer[],
  prompt: number[],
): Promise<{ reuse: Reuse; last: Float32Array; ms: number }> {
  const begun = performance.now();
  // A checkpoint at the end of a message lets window and recurrent layers resume there.
  const sequence = cache.open(prompt, { checkpoints: [system.length] });
  let last = new Float32Array(0);
  while (sequence.length < prompt.length) {
    const start = sequence.length;
    const tokens = sequence.nextChunk(512);
    const tensor = (size: number, salt: number) =>
      random.subarray(salt + start * size, salt + (start + tokens.length) * size);
    const step = cache.begin([{ sequence, tokens }]);
    for (const [index, layer] of layers.entries()) {
      if ('stateBytes' in layer) {
        const { previous, next } = step.state(index, 0);
        next.set(previous);
        continue;
      }
      const { queryHeads, kvHeads, keyDim } = layer;
      const kv = layer.sharesKvWith === undefined && {
        k: tensor(kvHeads * keyDim, 2 ** 22 + index),
        v: tensor(kvHeads * keyDim, 2 ** 23 + index),
      };
      const out = await step.attend(index, { q: tensor(queryHeads * keyDim, index), ...kv });
      last = out.slice(-queryHeads * keyDim);
    }
    step.commit();
  }
  sequence.close();
  return { reuse: sequence.reuse, last, ms: performance.now() - begun };
}

for (const { name, layers } of [llama, gemma, qwen]) {
  const cache = new KvCache({ layers, maxBytes: 2 ** 31 });
  console.log(`\n${name}, on ${cache.explain().find(({ bytesPerToken }) => bytesPerToken > 0)?.kernel}\n`);
  const print = startTable([
    'Turn           ',
    'Reason  ',
    'Reused',
    'Computed',
    'Time    ',
    'Cold run',
    'Same bits',
  ]);
  for (const [turn, prompt] of turns) {
    const warm = await prefill(cache, layers, prompt);
    const empty = new KvCache({ layers, maxBytes: 2 ** 31 });
    const cold = await prefill(empty, layers, prompt);
    empty.close();
    const same = Buffer.from(warm.last.buffer).equals(Buffer.from(cold.last.buffer));
    const { reason, reused } = warm.reuse;
    print([
      turn,
      reason,
      reused,
      prompt.length - reused,
      `${warm.ms.toFixed(0)} ms`,
      `${cold.ms.toFixed(0)} ms`,
      same ? 'yes' : 'NO',
    ]);
    if (!same) process.exitCode = 1;
  }
  cache.close();
}
