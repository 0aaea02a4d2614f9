import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { getLlama, type LlamaContextSequence, LlamaLogLevel, type Token } from 'node-llama-cpp';
import { drain, type Engine, type Setup } from './engine.js';

async function* generate(sequence: LlamaContextSequence, prompt: number[], count: number) {
  await sequence.adaptStateToTokens(prompt.slice(0, -1) as Token[], false);
  const rest = prompt.slice(sequence.nextTokenIndex) as Token[];
  let left = count;
  for await (const token of sequence.evaluate(rest, { temperature: 0, yieldEogToken: true })) {
    yield token;
    if (--left === 0) return;
  }
}

export async function start({ gguf, threads }: Setup, flashAttention: boolean): Promise<Engine> {
  const llama = await getLlama({
    gpu: false,
    build: 'never',
    maxThreads: threads,
    logLevel: LlamaLogLevel.error,
  });
  const model = await llama.loadModel({ modelPath: gguf });
  const single = await model.createContext({ contextSize: 8192, threads, flashAttention });
  const several = await model.createContext({ contextSize: 1280, sequences: 8, threads, flashAttention });
  const sequence = single.getSequence();
  const folder = await mkdtemp(join(tmpdir(), 'pagewise-bench-'));
  return {
    generate: (prompt, count) => generate(sequence, prompt, count),
    // Its sequences share nothing, so the quickest way is to compute the system prompt once and copy it.
    async serve(system, questions, count) {
      const file = join(folder, 'system');
      const clients = questions.map((question) => ({ question, own: several.getSequence() }));
      for (const [i, { own }] of clients.entries()) {
        if (i === 0) await own.evaluateWithoutGeneratingNewTokens(system as Token[]);
        await (i === 0 ? own.saveStateToFile(file) : own.loadStateFromFile(file, { acceptRisk: true }));
      }
      await Promise.all(
        clients.map(({ own, question }) => drain(generate(own, [...system, ...question], count))),
      );
    },
    close: () => Promise.all([llama.dispose(), rm(folder, { recursive: true })]),
  };
}
