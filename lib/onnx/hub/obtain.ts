// Turns a repository's name into a folder with a model.onnx and its tokenizer.
import { existsSync } from 'node:fs';
import { copyFile, mkdir, mkdtemp, readFile, rename, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { PagewiseError } from '../../errors.js';
import { download, filesOf, type HubFile } from '../../model/hub.js';
import { loadModel } from '../index.js';
import { installBuilder, runBuilder } from './builder.js';

export interface OnnxSource {
  repo: string;
  precision: keyof typeof PUBLISHED;
  modelsDir: string;
  /** A Python that has the model builder installed. Without it, one is set up in `modelsDir`. */
  python?: string;
}

const SMALL_FILES = /^([^/]+\.json|chat_template\.jinja)$/;
const PUBLISHED = { int4: 'onnx/model_q4.onnx', fp32: 'onnx/model.onnx' };
/** Builder 0.18 cannot read these models' configurations as transformers 5.27 gives them. */
const NOT_EXPORTED = /^Gemma[34]/;

const useGguf = (reason: string) =>
  new PagewiseError('UNSUPPORTED', `${reason}; serve a GGUF file of it instead, with pagewise serve --model`);

/** Why the folder's model does not load, if it does not. */
async function whyNotLoadable(folder: string): Promise<string | undefined> {
  try {
    await (await loadModel(folder)).close();
  } catch (error) {
    if (!(error instanceof PagewiseError && error.code === 'UNSUPPORTED')) throw error;
    return error.message;
  }
}

/** Returns why the repository's own ONNX file cannot be used, if it cannot. */
async function downloadPublished({ repo, precision }: OnnxSource, files: HubFile[], folder: string) {
  const graph = PUBLISHED[precision];
  if (!files.some(({ path }) => path === graph)) return `it has no ${graph}`;
  const wanted = files.filter(({ path }) => path.startsWith(graph) || SMALL_FILES.test(path));
  await mkdir(folder);
  await download(repo, wanted, folder);
  await rename(join(folder, basename(graph)), join(folder, 'model.onnx'));
  const problem = await whyNotLoadable(folder);
  if (problem) await rm(folder, { recursive: true });
  return problem;
}

async function exportFromWeights(from: OnnxSource, files: HubFile[], source: string, target: string) {
  const { repo, precision, modelsDir } = from;
  const weights = files.filter(({ path }) => /^[^/]+\.safetensors$/.test(path));
  if (weights.length === 0) throw new Error(`${repo} has no safetensors weights to export`);
  const small = files.filter(({ path }) => SMALL_FILES.test(path));
  await mkdir(source);
  await download(repo, small, source, { progress: false });
  const architecture = JSON.parse(await readFile(join(source, 'config.json'), 'utf8')).architectures?.[0];
  if (NOT_EXPORTED.test(architecture)) throw useGguf(`the ONNX builder cannot export ${architecture}`);

  const python = from.python ?? (await installBuilder(join(modelsDir, 'venv')));
  await download(repo, weights, source);
  await runBuilder(python, source, target, precision);
  // The builder saves the tokenizer as transformers rebuilds it, which loses steps such as SmolLM2's `Digits`.
  for (const { path } of small.filter(({ path }) => path === 'tokenizer.json'))
    await copyFile(join(source, path), join(target, path));
  const problem = await whyNotLoadable(target);
  if (problem) throw useGguf(`the export of ${repo} was not kept: ${problem}`);
}

export function folderOf({ repo, precision, modelsDir }: OnnxSource): string {
  return join(modelsDir, repo, precision);
}

/** A folder appears whole or not at all, so one that exists is used without asking the network. */
export async function obtainOnnx(from: OnnxSource): Promise<string> {
  const folder = folderOf(from);
  if (existsSync(folder)) return folder;

  const files = await filesOf(from.repo);
  await mkdir(dirname(folder), { recursive: true });
  const scratch = await mkdtemp(`${folder}.partial-`);
  try {
    const target = join(scratch, 'model');
    const problem = await downloadPublished(from, files, target);
    if (problem) {
      console.error(`Exporting ${from.repo} from its weights, because ${problem}.`);
      await exportFromWeights(from, files, join(scratch, 'source'), target);
    }
    await rename(target, folder);
    return folder;
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
