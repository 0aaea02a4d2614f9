// Converts a transformers checkpoint to a Q8_0 GGUF file.
import { resolve } from 'node:path';
import { readObject } from '../../model/repository-files.js';
import { readDecoder } from './decoder.js';
import { openSafetensors, type SourceTensor } from './safetensors.js';
import { readSampling } from './sampling.js';
import { readVocabulary } from './vocabulary.js';
import { convertWeights } from './weights.js';
import { type WriteOptions, writeGguf } from './writer.js';

export const NEEDED_FILES = ['config.json', 'tokenizer.json'];
export const OPTIONAL_FILES = ['tokenizer_config.json', 'generation_config.json', 'chat_template.jinja'];

/** Takes the safetensors files, as paths from the folder, and the file to write. */
type Convert = (weights: readonly string[], target: string, options?: WriteOptions) => Promise<void>;

/** Reads only the small files, so that what cannot be converted is refused before its weights are fetched. */
export async function planConversion(folder: string): Promise<Convert> {
  const config = await readObject(folder, 'config.json');
  const decoder = readDecoder(config);
  const metadata = {
    ...decoder.metadata,
    ...(await readSampling(folder)),
    ...(await readVocabulary(folder, config, decoder.vocabSize)),
  };
  return async (weights, target, options) => {
    const sources = new Map<string, SourceTensor>();
    for (const file of weights) {
      for (const [name, tensor] of await openSafetensors(resolve(folder, file))) sources.set(name, tensor);
    }
    await writeGguf(target, metadata, convertWeights(decoder, sources), options);
  };
}
