// Lists and downloads a repository's files, from Hugging Face or from whatever HF_ENDPOINT names.
import { basename, join } from 'node:path';
import { getHFHubCachePath, type ListFileEntry, listFiles } from '@huggingface/hub';
import { show } from '../../checks.js';
import { PagewiseError } from '../../errors.js';
import { connect, StatusError } from './connection.js';
import { withProgress } from './progress.js';
import { transfer } from './transfer.js';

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

/** `fetch` says only that it failed, and keeps the reason in its causes. */
function reasonOf(error: unknown): string {
  const { message = String(error), cause } = error as Error;
  return cause instanceof Error ? `${message}: ${reasonOf(cause)}` : message;
}

function failure(what: string, cause: unknown): PagewiseError {
  // The hub answers 401 for a repository that does not exist, as it does for a private one.
  const denied = cause instanceof StatusError && [401, 403].includes(cause.status);
  const hint = denied
    ? ' (check the name; a private or gated repository needs HF_TOKEN or `hf auth login`)'
    : '';
  return new PagewiseError('DOWNLOAD_FAILED', `${what} failed${hint}: ${reasonOf(cause)}`, { cause });
}

export async function filesOf(repo: string, signal?: AbortSignal): Promise<HubFile[]> {
  const hub = await connect(signal);
  const pages = { repo, recursive: true, hubUrl: hub.url, fetch: (url: unknown) => hub.get(String(url)) };
  try {
    return await hub.retry(async () => {
      const files: HubFile[] = [];
      for await (const entry of listFiles(pages)) if (entry.type === 'file') files.push(entry);
      return files;
    });
  } catch (cause) {
    throw failure(`${repo} is not on disk, and asking Hugging Face for it`, cause);
  }
}

/** Saves each file where `pathOf` says, going on from whatever is there. */
export async function downloadTo(
  repo: string,
  files: readonly HubFile[],
  pathOf: (file: HubFile) => string,
  { signal, progress = true }: TransferOptions = {},
): Promise<void> {
  const hub = await connect(signal);
  const total = files.reduce((sum, { size }) => sum + size, 0);
  await withProgress('Downloading', progress && total > 0, async (report) => {
    let done = 0;
    report(done, total);
    for (const file of files) {
      const url = `${hub.url}/${repo}/resolve/main/${file.path.split('/').map(encodeURIComponent).join('/')}`;
      const source = { url, size: file.size, sha256: file.lfs?.oid };
      await transfer(hub, source, pathOf(file), (length) => report(done + length, total), signal).catch(
        (cause) => {
          throw failure(`downloading ${show(file.path)} from ${repo}`, cause);
        },
      );
      done += file.size;
    }
  });
}

/** Saves files side by side in `folder`. */
export function download(
  repo: string,
  files: readonly HubFile[],
  folder: string,
  options?: TransferOptions,
): Promise<void> {
  return downloadTo(repo, files, ({ path }) => join(folder, basename(path)), options);
}
