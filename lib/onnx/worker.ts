// The thread that owns the model. ONNX Runtime blocks whichever thread calls it.
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import * as check from '../checks.js';
import { capabilities, estimateBytes, KvCache } from '../index.js';
import { Forward } from './forward.js';
import { Gate } from './gate.js';
import { assemble } from './graph/assemble.js';
import { ModelFile } from './graph/file.js';
import { refusal } from './graph/graph.js';
import { type Plan, planModel } from './graph/plan.js';
import { type Command, type Loaded, sendError, type WorkerData } from './protocol.js';
import { Scheduler } from './scheduler.js';
import { Session } from './session.js';
import { reachStore } from './store-bridge.js';

function longestThat(fits: (tokens: number) => boolean): number {
  let length = 0;
  for (let step = check.MAX_TOKENS / 2; step >= 1; step /= 2) if (fits(length + step)) length += step;
  return length;
}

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

async function load({ path, cache: options, store, gate }: WorkerData) {
  const file = new ModelFile(path);
  const plan = planModel(file);
  const cacheOptions = { ...options, layers: plan.layers };
  const cache = new KvCache({ ...cacheOptions, store: store && reachStore(store) });
  const threads = Math.min(options.threads ?? Infinity, capabilities().threads);
  const session = await Session.create(assemble(file, plan), file.weightsFolder, threads, new Gate(gate));
  await tryOneToken(plan, session);
  // The scheduler shrinks chunks as far as it must, so a step of one token sets the limit.
  // It asks on every pass, and an estimate checks all the layers again.
  const known = new Map<number, number>();
  const bytesFor = (tokens: number): number => {
    const bytes = known.get(tokens) ?? estimateBytes(cacheOptions, Math.min(tokens, check.MAX_TOKENS), 1);
    known.set(tokens, bytes);
    return bytes;
  };
  return { plan, cache, session, bytesFor };
}

async function serve(port: MessagePort, data: WorkerData): Promise<Loaded> {
  const { plan, cache, session, bytesFor } = await load(data);
  const { vocabSize, contextLength, unpackedBecause } = plan;
  const limits = {
    chunkTokens: data.chunkTokens,
    // RotaryEmbedding refuses more tokens at once than its tables have rows.
    stepTokens: contextLength,
    maxSequences: Math.min(data.maxSequences, contextLength),
    packs: unpackedBecause === undefined,
    hasState: plan.layers.some((layer) => 'stateBytes' in layer),
    bytesFor,
  };
  const forward = new Forward(plan, session, cache);
  const scheduler = new Scheduler(cache, forward, limits, (report) => port.postMessage(report));

  port.on('message', async (command: Command) => {
    if (command.kind === 'submit') scheduler.submit(command.request);
    if (command.kind === 'cancel') scheduler.cancel(command.id);
    if (command.kind === 'flush') await scheduler.flushStore(command.id);
    if (command.kind === 'close') {
      await scheduler.drain();
      await cache.flush();
      cache.close();
      await session.release();
      port.close();
    }
  });

  const stats = scheduler.stats();
  const cacheLength = longestThat((tokens) => bytesFor(tokens) <= stats.maxBytes);
  return { info: { vocabSize, contextLength, cacheLength, layers: cache.explain(), unpackedBecause }, stats };
}

parentPort?.postMessage(await serve(parentPort, workerData).catch((error) => ({ error: sendError(error) })));
