// Turns a repository's name into a GGUF file on disk.
import { basename, join, resolve } from 'node:path';
import { PagewiseError } from '../../errors.js';
import { NEEDED_FILES, OPTIONAL_FILES, planConversion } from '../convert/index.js';
import { chooseGguf, chooseWeights } from './choose.js';
import { defaultModelsDir, download, filesOf, type HubFile, type TransferOptions } from './client.js';
import { Downloads } from './downloads.js';
import type { ModelName } from './name.js';

const CONVERTED_TAG = 'Q8_0';

function keepConverted(
  downloads: Downloads,
  { repo, tag }: ModelName,
  files: readonly HubFile[],
  options: TransferOptions,
) {
  const weights = chooseWeights(files);
  const missing =
    weights.length === 0
      ? 'model.safetensors'
      : NEEDED_FILES.find((name) => !files.some(({ path }) => path === name));
  if (missing)
    throw new PagewiseError('UNSUPPORTED', `${repo} has no GGUF model, and no ${missing} to make one from`);
  if (tag !== undefined && tag.toUpperCase() !== CONVERTED_TAG) {
    throw new RangeError(
      `${repo} has no ${tag} file, only safetensors, which are converted to ${CONVERTED_TAG}`,
    );
  }
  const name = `${basename(repo)}-${CONVERTED_TAG}`;
  const file = `${name}.gguf`;
  return downloads.keep({ name, file, tags: [undefined, CONVERTED_TAG] }, async (folder, scratch) => {
    const small = files.filter(({ path }) => [...NEEDED_FILES, ...OPTIONAL_FILES].includes(path));
    await download(repo, small, scratch, { ...options, progress: false });
    const convert = await planConversion(scratch);
    await download(repo, weights, scratch, options);
    if (options.progress) console.error(`Converting ${repo} to ${CONVERTED_TAG}`);
    await convert(
      weights.map(({ path }) => path),
      join(folder, file),
      options.signal,
    );
  });
}

export async function obtain(
  name: ModelName,
  modelsDir = defaultModelsDir(),
  options: TransferOptions,
): Promise<string> {
  const downloads = new Downloads(resolve(modelsDir, name.repo, 'gguf'));
  const kept = await downloads.find(name.tag);
  if (kept) return kept;
  const files = await filesOf(name.repo, options.signal);
  const choice = chooseGguf(name, files);
  if (!choice) return keepConverted(downloads, name, files, options);
  const file = basename((choice.files[0] as HubFile).path);
  return downloads.keep({ name: choice.stem, file, tags: [name.tag, choice.tag] }, (folder) =>
    download(name.repo, choice.files, folder, options),
  );
}
