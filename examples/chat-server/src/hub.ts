import { createWriteStream } from 'node:fs';
import { basename, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { downloadFile, HUB_URL, type ListFileEntry, listFiles } from '@huggingface/hub';
import { SingleBar } from 'cli-progress';

const hub = { hubUrl: process.env.HF_ENDPOINT || HUB_URL, accessToken: process.env.HF_TOKEN || undefined };

export async function filesOf(repo: string): Promise<ListFileEntry[]> {
  const files: ListFileEntry[] = [];
  for await (const entry of listFiles({ ...hub, repo, recursive: true })) {
    if (entry.type === 'file') files.push(entry);
  }
  return files;
}

/** Saves files side by side in `folder`, and shows the progress on stderr. */
export async function download(repo: string, files: readonly ListFileEntry[], folder: string): Promise<void> {
  const bar = new SingleBar({
    format: 'Downloading [{bar}] {percentage}% of {megabytes} MB, {eta_formatted} left',
    noTTYOutput: true,
  });
  const total = files.reduce((sum, { size }) => sum + size, 0);
  bar.start(total, 0, { megabytes: Math.ceil(total / 1e6) });
  try {
    for (const { path, size, oid = '' } of files) {
      // The listing has said all that the library would otherwise ask for, file by file.
      const url = `${hub.hubUrl}/${repo}/resolve/main/${path.split('/').map(encodeURIComponent).join('/')}`;
      const blob = await downloadFile({ ...hub, repo, path, downloadInfo: { url, size, etag: oid } });
      if (!blob) throw new Error(`${repo} has no ${path}`);
      const file = createWriteStream(join(folder, basename(path)));
      await pipeline(async function* () {
        for await (const chunk of blob.stream()) {
          bar.increment(chunk.length);
          yield chunk;
        }
      }, file);
      if (file.bytesWritten !== size)
        throw new Error(`got ${file.bytesWritten} of the ${size} bytes of ${path}`);
    }
  } finally {
    bar.stop();
  }
}
