import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { downloadModel } from '../../../lib/gguf/index.js';

export const SPLIT = ['BF16/m-BF16-00001-of-00002.gguf', 'BF16/m-BF16-00002-of-00002.gguf'];

export const get = (name: string, options = {}) => downloadModel(name, { progress: false, ...options });

/** Each file holds its own path. */
export const named = (...paths: string[]) => new Map(paths.map((path) => [path, Buffer.from(path)]));

export const contentsBeside = (path: string) =>
  readdirSync(dirname(path))
    .sort()
    .map((name) => readFileSync(join(dirname(path), name), 'utf8'));
