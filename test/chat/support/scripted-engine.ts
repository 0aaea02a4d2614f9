// An engine that says its script, over a real cache. A token's key is its id, so a reused prompt can be read back.
import { setTimeout } from 'node:timers/promises';
import { workerData } from 'node:worker_threads';
import type { Sequence } from '../../../lib/index.js';
import { runWorker } from '../../../lib/model/worker-main.js';
import type { EngineScript } from './scripted.js';
import { scriptedTokenizer } from './scripted-tokenizer.js';

const DIM = 16;
/** So far above the other logits that sampling follows the script too. */
const CERTAIN = 40;

const script: EngineScript = workerData.data;
const { engine, vocabSize, tokenizer, spell } = scriptedTokenizer(script);
const unsaid = new WeakMap<Sequence, number[]>();

function nextLogits(sequence: Sequence): Float32Array {
  if (!unsaid.has(sequence)) {
    const { k } = sequence.read(0);
    const prompt = tokenizer.decode(Array.from({ length: sequence.length }, (_, i) => k[i * DIM]));
    unsaid.set(sequence, spell(script.replies.findLast(({ when = '' }) => prompt.includes(when))?.say ?? ''));
  }
  const logits = new Float32Array(vocabSize);
  logits[unsaid.get(sequence).shift() ?? engine.info.eosToken] = CERTAIN;
  return logits;
}

runWorker(async (_, makeCache) => {
  const attention = { queryHeads: 1, kvHeads: 1, keyDim: DIM };
  const { contextLength = 2 ** 20 } = script;
  const cache = makeCache({
    layers: script.recurrent ? [attention, { stateBytes: 64 }] : [attention],
    contextLength,
  });
  return {
    cache,
    vocabSize,
    contextLength,
    stepTokens: 2 ** 16,
    maxSequences: 256,
    unpackedBecause: undefined,
    inexactBecause: undefined,
    tokenizer: { entry: new URL('scripted-tokenizer-worker.ts', import.meta.url), data: script },
    async run(rows) {
      if (script.tokenMs) await setTimeout(script.tokenMs);
      const step = cache.begin(rows.map(({ sequence, tokens }) => ({ sequence, tokens })));
      const ids = rows.flatMap(({ tokens }) => [...tokens]);
      const keys = new Float32Array(DIM * ids.length);
      for (const [i, id] of ids.entries()) keys[i * DIM] = id;
      step.store(0, { k: keys, v: keys });
      if (script.recurrent) for (const row of rows.keys()) step.state(1, row);
      step.commit();
      return new Map(rows.filter((row) => row.wantsLogits).map((row) => [row, nextLogits(row.sequence)]));
    },
    close() {},
  };
});
