// The direction of imports in lib/, as docs/internals/architecture.md lays it out. Biome's noImportCycles finds circles.
import { readdirSync, readFileSync } from 'node:fs';
import { posix } from 'node:path';
import { expect, test } from 'vitest';

const LIB = new URL('../lib/', import.meta.url);
const CORE_FOLDERS = ['config', 'store', 'bench'];

/** For each part of lib/, the other parts that it may import. Types count too. */
const MAY_IMPORT: Record<string, string[]> = {
  core: [],
  grammar: [],
  jinja: [],
  schema: ['core', 'grammar'],
  model: ['core', 'grammar'],
  gguf: ['core', 'model'],
  onnx: ['core', 'model'],
  chat: ['core', 'grammar', 'jinja', 'schema', 'model'],
  server: ['core', 'model', 'chat'],
  cli: ['core', 'model', 'gguf', 'onnx', 'chat', 'server'],
};

/** Modules from outside lib/ that only one part may import. */
const ONLY_IN: [RegExp, string][] = [
  [/^(fastify|node:http[s2]?)$/, 'server'],
  [/^(commander$|node:(readline|tty))/, 'cli'],
  [/^onnx/, 'onnx'],
];

function partOf(file: string): string {
  if (file.startsWith('../')) return file === '../binding.js' ? 'core' : file;
  if (/^cli\.[jt]s$/.test(file)) return 'cli';
  const folder = file.split('/')[0];
  return folder === file || CORE_FOLDERS.includes(folder) ? 'core' : folder;
}

function isAllowed(file: string, specifier: string): boolean {
  const part = partOf(file);
  if (specifier.startsWith('.')) {
    const target = partOf(posix.join(posix.dirname(file), specifier));
    return target === part || (MAY_IMPORT[part] ?? []).includes(target);
  }
  // `import 'pagewise'` must load without the libraries that the other parts need.
  if (part === 'core' && !specifier.startsWith('node:')) return false;
  return ONLY_IN.every(([pattern, owner]) => owner === part || !pattern.test(specifier));
}

function wrongImports(file: string, source: string): string[] {
  const imports = source.matchAll(/(?:\bfrom |^import |\bimport\()'([^']+)'/gm);
  return Array.from(imports, ([, specifier]) => specifier)
    .filter((specifier) => !isAllowed(file, specifier))
    .map((specifier) => `${file} imports ${specifier}`);
}

test('each part of lib/ imports only the parts below it', () => {
  const files = readdirSync(LIB, { recursive: true, encoding: 'utf8' })
    .filter((file) => file.endsWith('.ts'))
    .map((file) => file.replaceAll('\\', '/'));
  expect(new Set(files.map(partOf))).toEqual(new Set(Object.keys(MAY_IMPORT)));
  expect(files.flatMap((file) => wrongImports(file, readFileSync(new URL(file, LIB), 'utf8')))).toEqual([]);
});

test.each([
  ['cache.ts', "import type { Model } from './model/index.js';"],
  ['bench/run.ts', "import { run } from '../cli/run.js';"],
  ['store/valkey.ts', "import { Valkey } from 'iovalkey';"],
  ['model/model.ts', "const engine = await import('../gguf/engine.js');"],
  ['gguf/index.ts', "export * from '../onnx/index.js';"],
  ['chat/chat.ts', "import 'node:http';"],
  ['server/server.ts', "import '../../bench/verdict.js';"],
])('the check refuses, in %s, %s', (file, source) => {
  expect(wrongImports(file, source)).toHaveLength(1);
});
