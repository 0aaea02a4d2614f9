import { isName } from '../gguf/hub/name.js';
import { downloadModel } from '../gguf/index.js';

/** A shell's status for a program that Ctrl-C ended. */
const INTERRUPTED = 130;

/** The GGUF file that --model names. After Ctrl-C, the next run goes on with the download. */
export async function fileOf({ model, modelsDir }: { model: string; modelsDir?: string }): Promise<string> {
  if (!isName(model)) return model;
  const download = new AbortController();
  const interrupt = () => download.abort();
  process.once('SIGINT', interrupt);
  try {
    return await downloadModel(model, { modelsDir, signal: download.signal });
  } catch (error) {
    if (download.signal.aborted) process.exit(INTERRUPTED);
    throw error;
  } finally {
    process.off('SIGINT', interrupt);
  }
}
