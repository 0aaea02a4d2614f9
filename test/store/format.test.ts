// fixtures/store-v1 was written by format version 1, and must keep opening. Never write it again.
import { cpSync, readFileSync } from 'node:fs';
import { relative } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { KvCache } from '../../lib/index.js';
import { DiskStore } from '../../lib/store/index.js';
import { filesIn, temporaryFolder } from '../support/folders.js';
import { describeEachIsa } from '../support/isas.js';

const FIXTURE = fileURLToPath(new URL('../fixtures/store-v1', import.meta.url));
const head = { queryHeads: 1, kvHeads: 1, keyDim: 32 };
const tiny = { queryHeads: 2, kvHeads: 2, keyDim: 8 };
const indexer = {
  kind: 'qsa',
  heads: 1,
  dim: 8,
  blockSize: 4,
  topBlocks: 2,
  normGain: new Float32Array(8).fill(1),
  normEpsilon: 0,
  invFreq: [0.5],
};
const layers = [
  { ...head, keyType: 'q8_0', valueType: 'q5_1', rope: { invFreq: [1, 0.25], layout: 'half' } },
  { ...head, keyType: 'q5_0', valueType: 'q4_1', window: 20, bidirectionalMedia: true },
  { stateBytes: 6 },
  { ...head, keyType: 'q4_0', valueInKey: true, hadamard: true },
  { ...tiny, keyType: 'bf16', valueType: 'f16', indexer },
  { ...tiny, kvHeads: 1, keyType: 'f32', window: 5, softcap: 30, sinks: Float32Array.of(1, 2) },
  { stateBytes: 3 },
];
const prompt = Array.from({ length: 270 }, (_, i) => i * 7);
const options = { scope: 'tenant é', media: [{ start: 3, end: 9, id: 'image 1' }] };

// Whole numbers over a power of two, so that they are the same everywhere.
const values = (tokens: number, size: number, start: number, salt: number) =>
  Float32Array.from(
    { length: tokens * size },
    (_, i) => ((((start * size + i) * 7919 + salt * 104729) % 2003) - 1001) / 256,
  );

/** Runs the rest of the prompt, and returns what it read of the states and what the layers gave. */
function run(cache: KvCache, sequence) {
  const results = [];
  while (sequence.length < prompt.length) {
    const start = sequence.length;
    const tokens = start < 262 ? sequence.nextChunk(64) : prompt.slice(start);
    const step = cache.begin([{ sequence, tokens }]);
    const outputs = layers.map((layer, index) => {
      if (layer.stateBytes) {
        const { previous, next } = step.state(index, 0);
        next.set(previous.map((byte, i) => byte + tokens.length * (i + index)));
        return [...previous];
      }
      const tensor = (size: number, salt: number) => values(tokens.length, size, start, 10 * index + salt);
      const size = layer.kvHeads * layer.keyDim;
      return step.attendSync(index, {
        q: tensor(layer.queryHeads * layer.keyDim, 0),
        k: tensor(size, 1),
        v: layer.valueInKey ? undefined : tensor(size, 2),
        index: layer.indexer && { q: tensor(8, 3), k: tensor(8, 4) },
      });
    });
    step.commit();
    results.push(outputs);
  }
  return results;
}

const contentsOf = (folder: string) =>
  Object.fromEntries(filesIn(folder).map((file) => [relative(folder, file), readFileSync(file, 'base64')]));

describeEachIsa((isa) => {
  const cacheOn = (folder: string) =>
    new KvCache({ layers, isa, modelId: 'fixture', store: new DiskStore(folder) });

  test('a store of version 1 opens, and gives back the same bits', async () => {
    const folder = temporaryFolder();
    cpSync(FIXTURE, folder, { recursive: true });
    const [restored, cold] = [cacheOn(folder), cacheOn(temporaryFolder())];
    expect(await restored.prefetch(prompt, options)).toBe(262);
    const sequences = [restored, cold].map((cache) => cache.open(prompt, options));
    expect(run(restored, sequences[0])).toEqual(run(cold, sequences[1]).slice(-1));
    for (const layer of [0, 3, 4]) expect(sequences[0].read(layer)).toEqual(sequences[1].read(layer));
  });

  test('what is written now is version 1, byte for byte', async () => {
    const folder = temporaryFolder();
    const cache = cacheOn(folder);
    const sequence = cache.open(prompt, options);
    run(cache, sequence);
    sequence.close();
    await cache.flush();
    expect(contentsOf(folder)).toEqual(contentsOf(FIXTURE));
  });
});
