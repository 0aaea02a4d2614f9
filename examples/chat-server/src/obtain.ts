// Turns --model into a folder with a model.onnx and its tokenizer.
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { PagewiseError } from 'pagewise';
import { loadModel } from 'pagewise/onnx';
import { download, filesOf, type HubFile } from '../../../lib/model/hub.js';
import { installBuilder, runBuilder } from './builder.js';
import type { Settings } from './settings.js';

const REPOSITORY = /^\w[\w.-]*\/\w[\w.-]*$/;
const SMALL_FILES = /^([^/]+\.json|chat_template\.jinja)$/;
const PUBLISHED = { int4: 'onnx/model_q4.onnx', fp32: 'onnx/model.onnx' };

/** Returns why the repository's own ONNX file cannot be used, if it cannot. */
async function downloadPublished(settings: Settings, files: HubFile[], folder: string) {
  const graph = PUBLISHED[settings.precision];
  if (!files.some(({ path }) => path === graph)) return `it has no ${graph}`;
  const wanted = files.filter(({ path }) => path.startsWith(graph) || SMALL_FILES.test(path));
  await mkdir(folder);
  await download(settings.model, wanted, folder);
  await rename(join(folder, basename(graph)), join(folder, 'model.onnx'));
  try {
    await (await loadModel(folder)).close();
  } catch (error) {
    if (!(error instanceof PagewiseError && error.code === 'UNSUPPORTED')) throw error;
    await rm(folder, { recursive: true });
    return error.message;
  }
}

async function exportFromWeights(settings: Settings, files: HubFile[], source: string, target: string) {
  const weights = files.filter(({ path }) => /^[^/]+\.safetensors$/.test(path));
  if (weights.length === 0) throw new Error(`${settings.model} has no safetensors weights to export`);
  const python = settings.python ?? (await installBuilder(join(settings['models-dir'], 'venv')));
  await mkdir(source);
  await download(settings.model, [...files.filter(({ path }) => SMALL_FILES.test(path)), ...weights], source);
  await runBuilder(python, source, target, settings.precision);
}

/** A folder appears whole or not at all, so one that exists is used without asking the network. */
export async function obtainModel(settings: Settings): Promise<string> {
  const { model } = settings;
  if (existsSync(model)) return model;
  if (!REPOSITORY.test(model)) {
    throw new RangeError(
      `--model must be a folder or a repository's owner/name, got ${JSON.stringify(model)}`,
    );
  }
  const folder = join(settings['models-dir'], model, settings.precision);
  if (existsSync(folder)) return folder;

  const files = await filesOf(model);
  await mkdir(dirname(folder), { recursive: true });
  const scratch = await mkdtemp(`${folder}.partial-`);
  try {
    const target = join(scratch, 'model');
    const obstacle = await downloadPublished(settings, files, target);
    if (obstacle) {
      console.error(`Exporting ${model} from its weights, because ${obstacle}.`);
      await exportFromWeights(settings, files, join(scratch, 'source'), target);
    }
    await rename(target, folder);
    return folder;
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
