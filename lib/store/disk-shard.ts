// A DiskStore's files lie in 256 shards: subfolders named by the first two digits of their keys.
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';

// Whatever else is in the folder is neither counted nor touched.
const SHARD = /^[0-9a-f]{2}$/;
const OWN_FILE = /^[0-9a-f]{64}\.pwk(\.[0-9a-f-]{36}\.tmp)?$/;
const BLOCK_BYTES = 4096;
// `stat` calls share Node's file threads with reads and writes, so a small batch keeps those from waiting long.
const STATS_AT_ONCE = 64;

export interface StoredFile {
  shard: string;
  path: string;
  bytes: number;
  usedAt: number;
}

export const shardOf = (key: string): string => key.slice(0, 2);
/** The space that a file of this size takes, in whole blocks. */
export const onDisk = (bytes: number): number => Math.ceil(bytes / BLOCK_BYTES) * BLOCK_BYTES;

/** Another process may remove any file at any time. */
export async function unlessMissing<Result>(work: Promise<Result>): Promise<Result | undefined> {
  try {
    return await work;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}

export async function listShards(folder: string): Promise<string[]> {
  const entries = (await unlessMissing(readdir(folder, { withFileTypes: true }))) ?? [];
  return entries.filter((entry) => entry.isDirectory() && SHARD.test(entry.name)).map(({ name }) => name);
}

/** A shard's records and temporary files, a few at a time. */
export async function* listFiles(folder: string, shard: string): AsyncGenerator<StoredFile[]> {
  const names = ((await unlessMissing(readdir(join(folder, shard)))) ?? []).filter((name) =>
    OWN_FILE.test(name),
  );
  const describe = async (name: string): Promise<StoredFile[]> => {
    const path = join(folder, shard, name);
    const found = await unlessMissing(stat(path));
    return found?.isFile() ? [{ shard, path, bytes: onDisk(found.size), usedAt: found.mtimeMs }] : [];
  };
  for (let i = 0; i < names.length; i += STATS_AT_ONCE)
    yield (await Promise.all(names.slice(i, i + STATS_AT_ONCE).map(describe))).flat();
}
