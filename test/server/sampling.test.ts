// Where a request says nothing of sampling, flags decide, then the model's file, and then llama.cpp's defaults.
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { withSampling } from '../../lib/chat/defaults.js';
import { loadModel } from '../../lib/gguf/index.js';
import { writeScriptedGguf } from '../chat/support/scripted-gguf.js';
import { test as ggufTest } from '../gguf/support/engine.js';
import { temporaryFolder } from '../support/folders.js';
import { startForTest } from './support/process.js';

const [A, B] = Buffer.from('ab');
const METADATA = {
  'general.sampling.temp': { f32: 0.6 },
  'general.sampling.top_k': { i32: -1 },
  'general.sampling.top_p': { f32: 7 },
  'tokenizer.ggml.suppress_tokens': Int32Array.of(A),
};

ggufTest(
  "a file's settings are read, and its suppressed tokens are never drawn unless a flag frees them",
  async () => {
    const path = await writeScriptedGguf(
      join(temporaryFolder(), 'model.gguf'),
      { replies: [{ say: 'Hello.' }] },
      METADATA,
    );
    const model = await loadModel(path, { threads: 1 });
    onTestFinished(() => model.close());
    expect(model.info.sampling).toEqual({ temperature: 0.6, topK: 0, suppressedTokens: [A] });

    const firstLetter = async (...flags: string[]) => {
      const { client } = await startForTest(['--model', path, ...flags]);
      const request = { model: 'any', messages: [{ role: 'user' as const, content: 'Hi' }], max_tokens: 1 };
      return (await client.chat.completions.create({ ...request, logit_bias: { [A]: 100, [B]: 80 } }))
        .choices[0].message.content;
    };
    expect([await firstLetter(), await firstLetter('--suppress-tokens', 'none')]).toEqual(['b', 'a']);
  },
);

test('each setting comes from the first that has it', () => {
  const model = {
    info: { vocabSize: 10, sampling: { temperature: 0.6, topK: 20, topP: 0.5, suppressedTokens: [3, 99] } },
  } as never;
  expect(withSampling({ temperature: 0, topP: undefined }, model, { temperature: 1, topK: 0 })).toEqual({
    temperature: 0,
    topK: 0,
    topP: 0.5,
    minP: 0.05,
    repetitionPenalty: 1,
    logitBias: { 3: expect.toSatisfy((bias) => bias < -1e9) },
  });
});
