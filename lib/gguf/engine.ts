// The GGUF engine: llama.cpp runs the model's graph, and pagewise the attention.
import { toMachine } from '../machine.js';
import { packableBytes } from '../model/cache-size.js';
import type { LoadEngine } from '../model/engine.js';
import { entryOf } from '../model/entry.js';
import { Contention, usageSoFar } from './contention.js';
import { checkModelFiles } from './file.js';
import { Forward } from './forward.js';
import { findLibraries } from './libraries.js';
import { type EngineInfo, native } from './native.js';

/**
 * What stored bytes depend on beside the weights. Conversion to GGUF reorders the columns of some models' keys,
 * and the layout of a recurrent state is llama.cpp's own.
 */
function storedFormat({ layers, llamaVersion }: EngineInfo): string {
  return layers.some((layer) => 'stateBytes' in layer) ? `gguf, llama.cpp ${llamaVersion}` : 'gguf';
}

export const loadEngine: LoadEngine = async (settings, makeCache, watch) => {
  const parts = await checkModelFiles(settings.path);
  await watch(parts);
  const { folder, files } = findLibraries();
  native.loadLlama(folder, files);
  const { chunkTokens, maxSequences, threads } = settings;
  const engine = native.openEngine(
    parts[0],
    Math.min(chunkTokens + maxSequences, 2 ** 30),
    maxSequences,
    threads,
    toMachine(settings.cache).isa,
    packableBytes(),
  );
  try {
    const engineInfo = native.describeEngine(engine);
    const cache = makeCache({ ...engineInfo, stateFormat: storedFormat(engineInfo) });
    const forward = new Forward(engine, engineInfo, cache);
    const vocabulary = native.shareVocabulary(engine);
    const contention = new Contention(threads);
    return {
      cache,
      vocabSize: engineInfo.vocabSize,
      contextLength: engineInfo.contextLength,
      stepTokens: engineInfo.stepTokens,
      maxSequences: engineInfo.maxSequences,
      maxDrafts: engineInfo.maxDrafts,
      unpackedBecause: engineInfo.unpackedBecause,
      inexactBecause: engineInfo.inexactBecause,
      tokenizer:
        vocabulary === undefined
          ? undefined
          : { entry: entryOf('tokenizer-worker', import.meta.url), data: vocabulary },
      async run(rows, abandoned) {
        if (abandoned()) return new Map();
        native.setThreads(engine, contention.threads);
        const before = usageSoFar();
        return forward.run(rows, () => contention.record(before, usageSoFar()));
      },
      close: () => native.closeEngine(engine),
    };
  } catch (error) {
    native.closeEngine(engine);
    throw error;
  }
};
