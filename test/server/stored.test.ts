// Stores that a released library and server have written.
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import { loadModel } from '../../lib/gguf/index.js';
import { DiskStore } from '../../lib/store/index.js';
import { test } from '../gguf/support/engine.js';
import { collect } from '../onnx/support/models.js';
import { temporaryFolder } from '../support/folders.js';
import { startForTest } from './support/process.js';

const FIXTURE = fileURLToPath(new URL('../fixtures/store-v1-models', import.meta.url));
const MODEL = join(FIXTURE, 'model.gguf');

function copyOf(name: string) {
  const folder = temporaryFolder();
  cpSync(join(FIXTURE, name), folder, { recursive: true });
  return folder;
}

test("the library's store opens whole, under its modelId", async () => {
  const store = new DiskStore(copyOf('library'));
  const model = await loadModel(MODEL, {
    modelId: 'named',
    store,
    keyType: 'i16',
    valueType: 'i16',
    storeTimeoutMs: 60_000,
  });
  onTestFinished(() => model.close());
  const generation = model.generate([...Array.from({ length: 300 }, (_, i) => (i * 7) % 250), 1], {
    maxTokens: 1,
  });
  await collect(generation);
  expect(generation.reuse.reused).toBe(300);
});

test.each([[[]], [['--api-key', 'unused']]])(
  "the server's store opens whole, with the flags %j",
  async (flags) => {
    const { client } = await startForTest([
      '--model',
      MODEL,
      '--kv-type',
      'i16',
      '--store-dir',
      copyOf('server'),
      ...flags,
    ]);
    for (const salt of [{}, { cache_salt: 'tenant' }]) {
      const messages = [{ role: 'user' as const, content: 'Keep this. '.repeat(25) }];
      const { usage, choices } = await client.chat.completions.create({ model: 'any', messages, ...salt });
      expect(usage.prompt_tokens_details.cached_tokens).toBe(usage.prompt_tokens - 1);
      expect(choices[0].message.content).toBe('Hello.');
    }
  },
);
