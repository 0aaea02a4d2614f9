// The files that are measured. Each is written when it is first needed, and kept.
import { createReadStream, existsSync, mkdirSync, renameSync } from 'node:fs';
import { resolve } from 'node:path';
import { finished } from 'node:stream/promises';
import type { MixName } from '../gguf/random/mixes.js';
import { MODELS, type Shapes } from '../gguf/random/shapes.js';
import { writeRandomModel } from '../gguf/random/write.js';

export const FILES = {
  qwen: ['Qwen 3.5 0.8B, Q4_K_M', 'qwen3.5-0.8b', 'q4_k_m'],
  gemma: ['Gemma 4 E2B, Q4_K_M', 'gemma4-e2b', 'q4_k_m'],
  q4_k_m: ['Dense, Q4_K_M', 'dense', 'q4_k_m'],
  q8_0: ['Dense, Q8_0', 'dense', 'q8_0'],
  q6_k: ['Dense, Q6_K', 'dense', 'q6_k'],
  q5_k: ['Dense, Q5_K', 'dense', 'q5_k'],
  iq4_xs: ['Dense, IQ4_XS', 'dense', 'iq4_xs'],
  experts: ['8 of 128 experts, Q4_K_M', 'experts-128', 'q4_k_m'],
  mxfp4: ['4 of 32 experts, MXFP4', 'experts-32', 'mxfp4'],
} satisfies Record<string, [title: string, model: keyof typeof MODELS, mix: MixName]>;

export type FileName = keyof typeof FILES;
export const FILE_NAMES = Object.keys(FILES) as FileName[];

export function prepareFile(folder: string, name: FileName): Promise<string> {
  const [, model, mix] = FILES[name];
  return keptFile(folder, model, MODELS[model], mix);
}

/** Returns the file's path. It is read once, so that no engine waits for the disk. */
export async function keptFile(folder: string, model: string, shapes: Shapes, mix: MixName): Promise<string> {
  const path = resolve(folder, `${model}-${mix}.gguf`);
  if (!existsSync(path)) {
    mkdirSync(folder, { recursive: true });
    const partial = `${path}.${process.pid}.part`;
    await writeRandomModel(partial, shapes, mix);
    renameSync(partial, path);
  }
  await finished(createReadStream(path, { highWaterMark: 2 ** 22 }).resume());
  return path;
}
