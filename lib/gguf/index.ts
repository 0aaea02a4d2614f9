import { defaultKvType } from '../model/default-type.js';
import { entryOf } from '../model/entry.js';
import { type Model, startModel } from '../model/model.js';
import { processHost } from '../model/process-host.js';
import { type ModelOptions, toOptions, toPath } from '../model/settings.js';
import { downloadModel } from './hub/index.js';
import { isName } from './hub/name.js';

export type * from '../model/index.js';
export { type DownloadOptions, downloadModel } from './hub/index.js';

/**
 * Loads a GGUF file in a child process. `path` may also be a repository's name, as for `downloadModel`. A model
 * that cannot be run exactly is refused with `UNSUPPORTED`.
 */
export async function loadModel(path: string | URL, options: ModelOptions = {}): Promise<Model> {
  const checked = toOptions(options);
  const type = defaultKvType(checked.cache);
  const { keyType = type, valueType = type } = checked.cache;
  const file = typeof path === 'string' && isName(path) ? await downloadModel(path) : toPath(path);
  // On an abort, ggml would start a debugger, whose output would bury the reason.
  const host = processHost(entryOf('worker', import.meta.url), { GGML_NO_BACKTRACE: '1' });
  return startModel(host, file, { ...checked, cache: { ...checked.cache, keyType, valueType } });
}
