import { loadModel } from '../../../lib/onnx/index.js';
import { drain, type Engine, type Setup } from './engine.js';

export async function start({ onnx, threads }: Setup): Promise<Engine> {
  const model = await loadModel(onnx, { threads });
  const generate = (prompt: number[], maxTokens: number) => model.generate(prompt, { maxTokens });
  return {
    generate,
    async serve(system, questions, count) {
      await Promise.all(questions.map((question) => drain(generate([...system, ...question], count))));
    },
    close: () => model.close(),
  };
}
