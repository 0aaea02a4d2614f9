// Downloads from Hugging Face, or from whatever HF_ENDPOINT names.
import { createHash } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import {
  downloadFile,
  getHFHubCachePath,
  HUB_URL,
  HubApiError,
  type ListFileEntry,
  listFiles,
} from '@huggingface/hub';
import { SingleBar } from 'cli-progress';
import { show } from '../../checks.js';
import { PagewiseError } from '../../errors.js';

export type HubFile = ListFileEntry;

export interface TransferOptions {
  signal?: AbortSignal;
  /** Whether to show progress on stderr. Default true. */
  progress?: boolean;
}

/** Beside the hub's own cache, so HF_HOME moves it. */
export function defaultModelsDir(): string {
  return join(getHFHubCachePath(), '..', 'pagewise');
}

function hubWith(signal: AbortSignal | undefined) {
  return {
    hubUrl: (process.env.HF_ENDPOINT || HUB_URL).replace(/\/+$/, ''),
    accessToken: process.env.HF_TOKEN || undefined,
    fetch: ((url, init) => fetch(url, { ...init, signal })) satisfies typeof fetch,
  };
}

function failure(what: string, cause: unknown): PagewiseError {
  const { message = String(cause), cause: inner } = cause as Error;
  // The hub answers 401 for a repository that does not exist, as it does for a private one.
  const denied = cause instanceof HubApiError && [401, 403].includes(cause.statusCode);
  const hint = denied ? ' (check the name; a private or gated repository needs HF_TOKEN)' : '';
  // fetch says only that it failed, and keeps the reason in its cause.
  const reason = inner instanceof Error ? `${message}: ${inner.message}` : message;
  return new PagewiseError('DOWNLOAD_FAILED', `${what} failed${hint}: ${reason}`, { cause });
}

export async function filesOf(repo: string, signal?: AbortSignal): Promise<HubFile[]> {
  const files: HubFile[] = [];
  try {
    for await (const entry of listFiles({ ...hubWith(signal), repo, recursive: true })) {
      if (entry.type === 'file') files.push(entry);
    }
  } catch (cause) {
    throw failure(`${repo} is not on disk, and asking Hugging Face for it`, cause);
  }
  return files;
}

async function save(
  repo: string,
  file: HubFile,
  folder: string,
  count: (bytes: number) => void,
  signal?: AbortSignal,
) {
  const { path, size, oid = '', lfs } = file;
  const hub = hubWith(signal);
  // `downloadInfo` comes from the listing, which saves the library one request for each file.
  const url = `${hub.hubUrl}/${repo}/resolve/main/${path.split('/').map(encodeURIComponent).join('/')}`;
  const blob = (await downloadFile({ ...hub, repo, path, downloadInfo: { url, size, etag: oid } })) as Blob;
  const hash = createHash('sha256');
  let received = 0;
  async function* chunks() {
    for await (const chunk of blob.stream()) {
      hash.update(chunk);
      count(chunk.length);
      received += chunk.length;
      yield chunk;
    }
  }
  // Not a stream, which can fail before it has opened its file, and then create it while the folder is being removed.
  await writeFile(join(folder, basename(path)), chunks(), { flush: true });
  if (received !== size) throw new Error(`got ${received} of its ${size} bytes`);
  if (lfs && hash.digest('hex') !== lfs.oid) throw new Error('its SHA-256 is not the one that the hub lists');
}

/** Saves files side by side in `folder`. */
export async function download(
  repo: string,
  files: readonly HubFile[],
  folder: string,
  { signal, progress = true }: TransferOptions = {},
): Promise<void> {
  const format = 'Downloading [{bar}] {percentage}% of {megabytes} MB, {eta_formatted} left';
  // Without `linewrap`, the bar would switch the terminal's wrapping off, and a killed process would leave it so.
  const bar = progress
    ? new SingleBar({ format, noTTYOutput: true, linewrap: true, etaBuffer: 1000 })
    : undefined;
  const total = files.reduce((sum, { size }) => sum + size, 0);
  bar?.start(total, 0, { megabytes: Math.ceil(total / 1e6) });
  try {
    for (const file of files) {
      await save(repo, file, folder, (bytes) => bar?.increment(bytes), signal).catch((cause) => {
        throw failure(`downloading ${show(file.path)} from ${repo}`, cause);
      });
    }
  } finally {
    bar?.stop();
  }
}
