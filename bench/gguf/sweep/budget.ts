// llama.cpp's test models give their indexers a budget of 131,072 keys, under which they never select.
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const KEY = '.attention.indexer.top_k';
const SMALL_BUDGET = 32;

/** Gives `use` the file, or if it has a larger budget, a copy with a small one. */
export async function withSmallBudget<Result>(
  path: string,
  use: (path: string) => Promise<Result>,
): Promise<Result> {
  const bytes = await readFile(path);
  // The value's type lies between the key and it.
  const at = bytes.indexOf(KEY) + KEY.length + 4;
  if (!bytes.includes(KEY) || bytes.readUInt32LE(at) <= SMALL_BUDGET) return use(path);
  bytes.writeUInt32LE(SMALL_BUDGET, at);
  const folder = await mkdtemp(join(tmpdir(), 'pagewise-'));
  try {
    await writeFile(join(folder, 'model.gguf'), bytes);
    return await use(join(folder, 'model.gguf'));
  } finally {
    await rm(folder, { recursive: true });
  }
}
