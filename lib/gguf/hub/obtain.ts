// Turns a repository's name into a GGUF file on disk.
import { rename } from 'node:fs/promises';
import { basename, join, resolve } from 'node:path';
import { PagewiseError } from '../../errors.js';
import { NEEDED_FILES, OPTIONAL_FILES, planConversion } from '../convert/index.js';
import { type Choice, chooseGguf, chooseWeights } from './choose.js';
import {
  defaultModelsDir,
  download,
  downloadTo,
  filesOf,
  type HubFile,
  type TransferOptions,
} from './client.js';
import { Downloads, type Work } from './downloads.js';
import type { ModelName } from './name.js';
import { withProgress } from './progress.js';
import { findSnapshot, mainSnapshot } from './shared-cache.js';

const CONVERTED_TAG = 'Q8_0';

interface Job extends ModelName {
  downloads: Downloads;
  options: TransferOptions;
}

const firstOf = ({ files }: Choice) => (files[0] as HubFile).path;

async function keepGguf({ repo, tag, downloads, options }: Job, choice: Choice): Promise<string> {
  const tags = [tag, choice.tag];
  const snapshot = await findSnapshot(repo, choice.files, options);
  if (snapshot) {
    const path = join(snapshot, firstOf(choice));
    await downloads.refer(tags, path);
    return path;
  }
  const model = { name: choice.stem, file: basename(firstOf(choice)), tags, signal: options.signal };
  return downloads.keep(model, async ({ folder, claim }) => {
    const pathOf = await claim(choice.files);
    await downloadTo(repo, choice.files, pathOf, options);
    for (const file of choice.files) await rename(pathOf(file), join(folder, basename(file.path)));
  });
}

/** Refuses a listing that no model of this name can be converted from. */
function weightsToConvert({ repo, tag }: ModelName, files: readonly HubFile[]): HubFile[] {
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
  return weights;
}

/** `settings` gives the folder of the small files. `weights` is called only once those have been accepted. */
function keepConverted(
  { repo, downloads, options: { signal, progress = true } }: Job,
  inputs: { settings(work: Work): Promise<string>; weights(work: Work): Promise<string[]> },
): Promise<string> {
  const name = `${basename(repo)}-${CONVERTED_TAG}`;
  const file = `${name}.gguf`;
  return downloads.keep({ name, file, tags: [undefined, CONVERTED_TAG], signal }, async (work) => {
    const convert = await planConversion(await inputs.settings(work));
    const weights = await inputs.weights(work);
    await withProgress(`Converting to ${CONVERTED_TAG}`, progress, (report) =>
      convert(weights, join(work.folder, file), { signal, report }),
    );
  });
}

function fromHub(job: Job, files: readonly HubFile[]): Promise<string> {
  const { repo, options } = job;
  const choice = chooseGguf(job, files);
  if (choice) return keepGguf(job, choice);
  const weights = weightsToConvert(job, files);
  return keepConverted(job, {
    async settings({ scratch }) {
      const small = files.filter(({ path }) => [...NEEDED_FILES, ...OPTIONAL_FILES].includes(path));
      await download(repo, small, scratch, { ...options, progress: false });
      return scratch;
    },
    async weights({ claim }) {
      const snapshot = await findSnapshot(repo, weights, options);
      if (snapshot) return weights.map(({ path }) => join(snapshot, path));
      const pathOf = await claim(weights);
      await downloadTo(repo, weights, pathOf, options);
      return weights.map(pathOf);
    },
  });
}

/** Nothing if no files in the Hugging Face cache fit the name. */
async function fromCacheAlone(job: Job): Promise<string | undefined> {
  const snapshot = await mainSnapshot(job.repo);
  if (!snapshot) return undefined;
  const { folder, files } = snapshot;
  let weights: string[];
  try {
    const choice = chooseGguf(job, files);
    // It is not remembered, since the hub may have a file that fits the name better.
    if (choice) return join(folder, firstOf(choice));
    weights = weightsToConvert(job, files).map(({ path }) => path);
  } catch {
    // These refusals describe the repository, of which the cache has only a part.
    return undefined;
  }
  return keepConverted(job, { settings: async () => folder, weights: async () => weights });
}

export async function obtain(
  name: ModelName,
  modelsDir = defaultModelsDir(),
  options: TransferOptions,
): Promise<string> {
  const job = { ...name, downloads: new Downloads(resolve(modelsDir, name.repo, 'gguf')), options };
  const kept = await job.downloads.find(name.tag);
  if (kept) return kept;
  let files: HubFile[];
  try {
    files = await filesOf(name.repo, options.signal);
  } catch (error) {
    const cached = options.signal?.aborted ? undefined : await fromCacheAlone(job);
    if (!cached) throw error;
    return cached;
  }
  return fromHub(job, files);
}
