// A published model's tokenizer and chat template, for a model with random weights.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { NEEDED_FILES, OPTIONAL_FILES } from '../../lib/gguf/convert/index.js';
import { readVocabulary } from '../../lib/gguf/convert/vocabulary.js';
import type { Metadata } from '../../lib/gguf/convert/writer.js';
import { download, filesOf } from '../../lib/gguf/hub/client.js';
import { readObject } from '../../lib/model/repository-files.js';

export async function borrowTokenizer(repo: string): Promise<{ metadata: Metadata; tokens: string[] }> {
  const folder = await mkdtemp(join(tmpdir(), 'pagewise-tokenizer-'));
  try {
    const names = [...NEEDED_FILES, ...OPTIONAL_FILES];
    const files = (await filesOf(repo)).filter(({ path }) => names.includes(path));
    await download(repo, files, folder, { progress: false });
    const config = await readObject(folder, 'config.json');
    const metadata = await readVocabulary(folder, config, config.count('vocab_size'));
    return { metadata, tokens: metadata['tokenizer.ggml.tokens'] as string[] };
  } finally {
    await rm(folder, { recursive: true });
  }
}
