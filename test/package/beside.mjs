// Run in a project that has pagewise, and a node-llama-cpp with another build of llama.cpp.
import assert from 'node:assert/strict';
import { getLlama, LlamaCompletion } from 'node-llama-cpp';
import { downloadModel, loadModel } from 'pagewise/gguf';

const PROMPT = 'The capital of France is';
const modelPath = await downloadModel('HuggingFaceTB/SmolLM2-135M-Instruct');

async function theirs() {
  const llama = await getLlama({ gpu: false, build: 'never' });
  const context = await (await llama.loadModel({ modelPath })).createContext({
    contextSize: 256,
    threads: 1,
  });
  const completion = new LlamaCompletion({ contextSequence: context.getSequence() });
  return () => completion.generateCompletion(PROMPT, { maxTokens: 1 });
}

async function ours() {
  const model = await loadModel(modelPath, { threads: 1 });
  const prompt = await model.tokenizer.encode(PROMPT);
  return async () => model.tokenizer.decode([(await model.generate(prompt, { maxTokens: 1 }).next()).value]);
}

// One model is loaded before theirs, and one after.
const engines = [await ours(), await theirs(), await ours()];
assert.deepEqual(await Promise.all(engines.map((complete) => complete())), [' Paris', ' Paris', ' Paris']);
console.log('pagewise/gguf and node-llama-cpp work side by side');
