// The thread that owns the model. ONNX Runtime blocks whichever thread calls it.
import { readdirSync, realpathSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { workerData } from 'node:worker_threads';
import { estimateBytes, KvCache } from '../index.js';
import type { WorkerData } from '../model/protocol.js';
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

/** A folder is known by all its files, as its tokenizer's are among them, and by any weights that lie elsewhere. */
function identityOf(path: string, files: readonly string[]): readonly string[] {
  if (!statSync(path).isDirectory()) return files;
  const listed = readdirSync(path)
    .sort()
    .map((name) => join(path, name));
  const inside = listed.filter((file) => statSync(file, { throwIfNoEntry: false })?.isFile());
  const known = new Set(inside.map((file) => realpathSync(file)));
  return [...inside, ...files.filter((file) => !known.has(realpathSync(file)))];
}

runWorker(async ({ path, threads }, makeCache, watch) => {
  const file = new ModelFile(path);
  await watch(file.files, identityOf(path, file.files));
  // The graph was read before it was watched.
  file.checkUnchanged();
  const plan = planModel(file);
  const cache = makeCache(plan);
  const session = await Session.create(
    assemble(file, plan),
    file.weightsFolder,
    threads,
    new Gate((workerData as WorkerData<Gate['flags']>).data),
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
    inexactBecause: 'ONNX Runtime multiplies the weights, in an order that may depend on the pass',
    yields: true,
    run: (rows, abandoned) => forward.run(rows, abandoned),
    close: () => session.release(),
  };
});
