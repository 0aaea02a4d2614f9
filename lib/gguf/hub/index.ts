import * as check from '../../checks.js';
import { PagewiseError } from '../../errors.js';
import { toSignal } from '../../model/requests.js';
import { parseName } from './name.js';

export interface DownloadOptions {
  /** Where models are kept. Default `pagewise` in `HF_HOME`, which is `~/.cache/huggingface`. */
  modelsDir?: string;
  /** Whether to show progress on stderr. Default true. */
  progress?: boolean;
  signal?: AbortSignal;
}

/**
 * The GGUF file of a Hugging Face repository, named as `owner/name` or `owner/name:Q4_K_M`. The first time, it
 * is found in the Hugging Face cache, downloaded, or converted from safetensors. After that the network is not
 * used.
 */
export async function downloadModel(name: string, options: DownloadOptions = {}): Promise<string> {
  const {
    modelsDir,
    progress = true,
    signal,
  } = check.fields('options', options, ['modelsDir', 'progress', 'signal']);
  const parsed = parseName(check.string('name', name));
  if (!parsed) throw check.wrongValue('name', 'like owner/name or owner/name:Q4_K_M', name);
  const folder = modelsDir === undefined ? undefined : check.string('modelsDir', modelsDir);
  const transfer = { progress: check.boolean('progress', progress), signal: toSignal(signal) };
  // Loading a file by its path needs none of the hub's libraries.
  const { obtain } = await import('./obtain.js');
  try {
    return await obtain(parsed, folder, transfer);
  } catch (error) {
    if (!transfer.signal?.aborted) throw error;
    throw new PagewiseError('ABORTED', 'the download was aborted', { cause: transfer.signal.reason });
  }
}
