// Reads the cache that `hf download`, transformers and llama.cpp share. For each repository it has:
//   snapshots/COMMIT/PATH   a file of that commit: a link into blobs/, or on Windows perhaps a copy
//   refs/main               the commit that the main branch was last seen at
import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { readdir, readFile, stat } from 'node:fs/promises';
import { join, resolve, sep } from 'node:path';
import { getHFHubCachePath, getRepoFolderName } from '@huggingface/hub';
import type { HubFile, TransferOptions } from './client.js';
import { withProgress } from './progress.js';

const folderOf = (name: string) => resolve(getHFHubCachePath(), getRepoFolderName({ name, type: 'model' }));

/** Nothing for a folder, or for a link whose blob is gone. */
async function sizeOf(path: string): Promise<number | undefined> {
  const stats = await stat(path).catch(() => undefined);
  return stats?.isFile() ? stats.size : undefined;
}

async function holds(
  snapshot: string,
  files: readonly HubFile[],
  { signal, progress = true }: TransferOptions,
): Promise<boolean> {
  for (const { path, size, lfs } of files) {
    if (!lfs || (await sizeOf(join(snapshot, path))) !== size) return false;
  }
  const total = files.reduce((sum, { size }) => sum + size, 0);
  return withProgress('Checking the cached copy', progress, async (report) => {
    let done = 0;
    for (const { path, lfs } of files) {
      const hash = createHash('sha256');
      for await (const chunk of createReadStream(join(snapshot, path), { signal, highWaterMark: 2 ** 20 })) {
        hash.update(chunk);
        done += chunk.length;
        report(done, total);
      }
      if (hash.digest('hex') !== lfs?.oid) return false;
    }
    return true;
  });
}

/** A snapshot's folder that has all of these files, with the SHA-256 that the hub lists for each. */
export async function findSnapshot(
  repo: string,
  files: readonly HubFile[],
  options: TransferOptions,
): Promise<string | undefined> {
  const snapshots = join(folderOf(repo), 'snapshots');
  for (const commit of await readdir(snapshots).catch(() => [])) {
    // A copy that cannot be read is as good as none.
    const isWhole = await holds(join(snapshots, commit), files, options).catch(() => false);
    options.signal?.throwIfAborted();
    if (isWhole) return join(snapshots, commit);
  }
  return undefined;
}

/** What the cache has of the main branch, for when the hub cannot be asked. */
export async function mainSnapshot(repo: string): Promise<{ folder: string; files: HubFile[] } | undefined> {
  const commit = await readFile(join(folderOf(repo), 'refs', 'main'), 'utf8').catch(() => undefined);
  if (!commit) return undefined;
  const folder = join(folderOf(repo), 'snapshots', commit.trim());
  const files: HubFile[] = [];
  for (const name of await readdir(folder, { recursive: true }).catch(() => [])) {
    const size = await sizeOf(join(folder, name));
    if (size) files.push({ type: 'file', path: name.replaceAll(sep, '/'), size });
  }
  return { folder, files };
}
