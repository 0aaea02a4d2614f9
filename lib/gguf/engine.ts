// The GGUF engine: llama.cpp runs the model's graph, and pagewise the attention.
import type { EngineTokenizer, LoadEngine } from '../model/engine.js';
import { checkModelFile } from './file.js';
import { Forward } from './forward.js';
import { findLibraries } from './libraries.js';
import { type EngineHandle, type EngineInfo, native } from './native.js';

function tokenizerOf(engine: EngineHandle): EngineTokenizer | undefined {
  const info = native.tokenizerInfo(engine);
  if (info === undefined) return undefined;
  const { chatTemplate, bosToken, eosToken, addsBos, stopTokens, controlTokens } = info;
  return {
    info: {
      chatTemplate,
      bosToken,
      eosToken,
      addsBos,
      stopTokens: [...stopTokens],
      controlTokens: [...controlTokens],
    },
    encode: (text, { addSpecial, parseSpecial }) => native.tokenize(engine, text, addSpecial, parseSpecial),
    piece: (token) => native.tokenPiece(engine, token),
  };
}

/**
 * What stored bytes depend on beside the weights. Conversion to GGUF reorders the columns of some models' keys,
 * and the layout of a recurrent state is llama.cpp's own.
 */
function storedFormat({ layers, llamaVersion }: EngineInfo): string {
  return layers.some((layer) => 'stateBytes' in layer) ? `gguf, llama.cpp ${llamaVersion}` : 'gguf';
}

export const loadEngine: LoadEngine = async (settings, makeCache) => {
  const path = await checkModelFile(settings.path);
  const { folder, files } = findLibraries();
  native.loadLlama(folder, files);
  const { chunkTokens, maxSequences, threads } = settings;
  const engine = native.openEngine(
    path,
    Math.min(chunkTokens + maxSequences, 2 ** 30),
    maxSequences,
    threads,
  );
  try {
    const engineInfo = native.describeEngine(engine);
    const cache = makeCache(engineInfo.layers, storedFormat(engineInfo));
    const forward = new Forward(engine, engineInfo, cache);
    return {
      cache,
      vocabSize: engineInfo.vocabSize,
      contextLength: engineInfo.contextLength,
      stepTokens: engineInfo.stepTokens,
      maxSequences: engineInfo.maxSequences,
      unpackedBecause: engineInfo.unpackedBecause,
      tokenizer: tokenizerOf(engine),
      run: async (rows, abandoned) => (abandoned() ? new Map() : forward.run(rows)),
      close: () => native.closeEngine(engine),
    };
  } catch (error) {
    native.closeEngine(engine);
    throw error;
  }
};
