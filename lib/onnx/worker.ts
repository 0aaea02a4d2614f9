// The thread that owns the model. ONNX Runtime blocks whichever thread calls it.
import { workerData } from 'node:worker_threads';
import { estimateBytes, KvCache } from '../index.js';
import { runWorker } from '../model/worker-main.js';
import { Forward } from './forward.js';
import { Gate } from './gate.js';
import { assemble } from './graph/assemble.js';
import { ModelFile } from './graph/file.js';
import { refusal } from './graph/graph.js';
import { type Plan, planModel } from './graph/plan.js';
import { Session } from './session.js';

/** Some faults show only when a node runs. The trial has a cache of its own, to leave no trace in the model's. */
async function tryOneToken(plan: Plan, session: Session): Promise<void> {
  const layout = { layers: plan.layers, keyType: 'f32', valueType: 'f32' } as const;
  const cache = new KvCache({ ...layout, maxBytes: estimateBytes(layout, 1) });
  try {
    const row = { sequence: cache.open([]), tokens: Int32Array.of(0), wantsLogits: true };
    await new Forward(plan, session, cache).run([row], () => false);
  } catch (error) {
    await session.release();
    throw refusal('a trial of one token', `failed: ${(error as Error).message}`);
  } finally {
    cache.close();
  }
}

await runWorker(async ({ path, threads }, makeCache) => {
  const file = new ModelFile(path);
  const plan = planModel(file);
  const cache = makeCache(plan.layers);
  const session = await Session.create(
    assemble(file, plan),
    file.weightsFolder,
    threads,
    new Gate(workerData),
  );
  await tryOneToken(plan, session);
  const forward = new Forward(plan, session, cache);
  const { vocabSize, contextLength, unpackedBecause } = plan;
  return {
    cache,
    vocabSize,
    contextLength,
    // RotaryEmbedding refuses more tokens at once than its tables have rows.
    stepTokens: contextLength,
    maxSequences: contextLength,
    unpackedBecause,
    yields: true,
    run: (rows, abandoned) => forward.run(rows, abandoned),
    close: () => session.release(),
  };
});
