import { loadModel } from '../../../lib/gguf/index.js';
import { drain, type Engine } from '../../onnx/engines/engine.js';
import type { Setup } from './setup.js';

export async function start({ path, threads, batch, kv }: Setup): Promise<Engine> {
  const model = await loadModel(path, { threads, chunkTokens: batch, keyType: kv, valueType: kv });
  const generate = (prompt: number[], maxTokens: number) =>
    model.generate(prompt, { maxTokens, temperature: 0, speculate: false });
  return {
    generate,
    serve: async (system, questions, count) => {
      await Promise.all(questions.map((own) => drain(generate(system.concat(own), count))));
    },
    close: () => model.close(),
  };
}
