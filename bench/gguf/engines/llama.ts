import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { getLlama, type LlamaContextSequence, LlamaLogLevel, type Token } from 'node-llama-cpp';
import { drain, type Engine } from '../../onnx/engines/engine.js';
import type { Setup } from './setup.js';

/** The prebuilt CPU libraries, which are those that pagewise loads. */
export function openLlama(maxThreads: number) {
  return getLlama({ gpu: false, build: 'never', logLevel: LlamaLogLevel.error, maxThreads });
}

async function* continueFrom(sequence: LlamaContextSequence, tokens: Token[], count: number) {
  await sequence.adaptStateToTokens(tokens.slice(0, -1), false);
  const reply = sequence.evaluate(tokens.slice(sequence.nextTokenIndex), {
    temperature: 0,
    yieldEogToken: true,
  });
  for (let i = 0; i < count; i++) yield (await reply.next()).value as number;
  await reply.return();
}

export async function start(setup: Setup): Promise<Engine> {
  const { threads, flashAttention, batch: batchSize } = setup;
  const llama = await openLlama(threads);
  const model = await llama.loadModel({ modelPath: setup.path });
  const contextFor = (sequences: number, contextSize: number) =>
    model.createContext({ sequences, contextSize, threads, flashAttention, batchSize });
  // A context of its own, since llama.cpp takes shortcuts for a single sequence.
  const conversation = (await contextFor(1, setup.contextTokens)).getSequence();
  const shared = await contextFor(setup.clients, setup.clientTokens);
  const clients = Array.from({ length: setup.clients }, () => shared.getSequence());
  const folder = mkdtempSync(join(tmpdir(), 'pagewise-bench-'));
  process.on('exit', () => rmSync(folder, { recursive: true }));
  return {
    generate: (prompt, count) => continueFrom(conversation, prompt as Token[], count),
    // Its sequences share nothing. Its quickest public way is to compute the prompt once, and copy it by a file.
    async serve(system, questions, count) {
      const [first, ...others] = clients;
      const file = join(folder, 'state');
      await first?.clearHistory();
      await first?.evaluateWithoutGeneratingNewTokens(system as Token[]);
      await first?.saveStateToFile(file);
      for (const other of others) await other.loadStateFromFile(file, { acceptRisk: true });
      const prompts = questions.map((own) => system.concat(own) as Token[]);
      await Promise.all(clients.map((client, i) => drain(continueFrom(client, prompts[i] ?? [], count))));
    },
    close: () => llama.dispose(),
  };
}
