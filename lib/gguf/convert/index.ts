// Converts a transformers checkpoint to a Q8_0 GGUF file.
import { join } from 'node:path';
import { readObject } from '../../model/repository-files.js';
import { convertWeights, readArchitecture } from './llama.js';
import { openSafetensors, type SourceTensor } from './safetensors.js';
import { readVocabulary } from './vocabulary.js';
import { writeGguf } from './writer.js';

export const NEEDED_FILES = ['config.json', 'tokenizer.json'];
export const OPTIONAL_FILES = ['tokenizer_config.json', 'generation_config.json', 'chat_template.jinja'];

/** Takes the names of the safetensors files in the folder, and the file to write. */
type Convert = (weights: readonly string[], target: string, signal?: AbortSignal) => Promise<void>;

/** Reads only the small files, so that what cannot be converted is refused before its weights are fetched. */
export async function planConversion(folder: string): Promise<Convert> {
  const config = await readObject(folder, 'config.json');
  const architecture = readArchitecture(config);
  const vocabulary = await readVocabulary(folder, config, architecture.vocabSize);
  return async (weights, target, signal) => {
    const sources = new Map<string, SourceTensor>();
    for (const file of weights) {
      for (const [name, tensor] of await openSafetensors(join(folder, file))) sources.set(name, tensor);
    }
    await writeGguf(
      target,
      { ...architecture.metadata, ...vocabulary },
      convertWeights(architecture, sources),
      signal,
    );
  };
}
