// native/llama/abi.h against llama.cpp's own headers, which node-llama-cpp's package has as a git bundle. One
// program prints every size, offset, value and type, and is compiled once with each.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { native } from '../../lib/gguf/native.js';
import { expectError } from '../support/errors.js';
import { fetchLlamaSource } from './support/llama-source.js';

const abi = readFileSync(new URL('../../native/llama/abi.h', import.meta.url), 'utf8');
const folder = mkdtempSync(join(tmpdir(), 'pagewise-'));
const run = (program: string, ...args: string[]) =>
  execFileSync(program, args, { cwd: folder, encoding: 'utf8', stdio: 'pipe' });
const source = (path: string) => readFileSync(join(folder, 'llama.cpp', path), 'utf8');
const all = (text: string, pattern: RegExp) => Array.from(text.matchAll(pattern), (match) => match.slice(1));

/** Statements that print what abi.h declares. Types are printed as the compiler spells them. */
function statements(header: string) {
  const code = header.replace(/\/\/.*/g, '');
  const numbers = [
    ...all(code, /\b((?:GGML|GGUF|LLAMA)_\w+) =/g).flat(),
    ...all(code, /^enum (\w+)/gm).map(([name]) => `sizeof(enum ${name})`),
  ];
  const types = all(code, /^ {2}F\((\w+),/gm).flat();
  for (const [name, body] of all(code, /^struct (\w+) \{([^}]*)\}/gm)) {
    numbers.push(`sizeof(struct ${name})`, `fields<struct ${name}>()`);
    for (const [field] of all(body, /(\w+)(?:\[\d+\])?;/g)) {
      numbers.push(`offsetof(struct ${name}, ${field})`);
      types.push(`${name}::${field}`);
    }
  }
  return [
    ...numbers.map((number) => `std::printf("${number} %ld\\n", long(${number}));`),
    ...types.map((name) => `std::printf("${name} %s\\n", spell<decltype(${name})>());`),
  ];
}

function describe(declarations: string, header: string) {
  writeFileSync(
    join(folder, 'describe.cpp'),
    `#include <cxxabi.h>
    #include <cstdio>
    #include <type_traits>
    #include <typeinfo>
    ${declarations}
    template <class T> const char* spell() { return abi::__cxa_demangle(typeid(T).name(), 0, 0, 0); }
    // Counts initialisers, since a new field may hide in the padding.
    struct Any { template <class T> operator T(); };
    template <class T, class... Given> constexpr int fields() {
      if constexpr (requires { T{Given()..., Any()}; }) return fields<T, Given..., Any>();
      return sizeof...(Given);
    }
    int main() { ${statements(header).join('\n')} }`,
  );
  const includes = ['include', 'ggml/include', 'ggml/src'].map((path) => `-Illama.cpp/${path}`);
  run('c++', '-std=c++20', '-O1', '-w', ...includes, 'describe.cpp', '-o', 'describe');
  return run('./describe').replaceAll('pagewise::llama::', '').split('\n');
}

/** What the program prints with a version of abi.h, and with llama.cpp's headers. */
function compare(header: string) {
  const ours = `${header}
    using namespace pagewise::llama;
    #define DECLARE(name, ...) std::type_identity_t<__VA_ARGS__> name;
    namespace pagewise::llama { PAGEWISE_LLAMA_FUNCTIONS(DECLARE) PAGEWISE_LLAMA_CPU_FUNCTIONS(DECLARE) }`;
  const theirs = ['llama.h', 'ggml-cpu.h', 'ggml-impl.h', 'gguf.h']
    .map((name) => `#include "${name}"`)
    .join('\n');
  return { ours: describe(ours, header), theirs: describe(theirs, header) };
}

beforeAll(() => {
  fetchLlamaSource(folder, '/CMakeLists.txt', '/include', '/ggml/include', '/ggml/src/ggml*.[ch]');
}, 300_000);

afterAll(() => rmSync(folder, { recursive: true, force: true }), 60_000);

test('every declaration is as in the headers', () => {
  const { ours, theirs } = compare(abi);
  expect(theirs).toContain('llama_decode int (llama_context*, llama_batch)');
  expect(ours).toEqual(theirs);
});

test('a missing field, a wrong value and a wrong argument would each be found', () => {
  const { ours, theirs } = compare(
    abi
      .replace('  bool load_mtp;\n', '')
      .replace('GGML_OP_CUSTOM = ', 'GGML_OP_CUSTOM = 1 + ')
      .replace('void(llama_memory_i*, bool)', 'void(llama_memory_i*, int)'),
  );
  expect(ours.filter((line) => !theirs.includes(line))).toEqual([
    expect.stringContaining('GGML_OP_CUSTOM'),
    expect.stringContaining('llama_model_params'),
    expect.stringContaining('llama_memory_clear'),
  ]);
});

test("the version is the headers' own", () => {
  const parts = all(source('CMakeLists.txt'), /set\(LLAMA_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)\)/g);
  expect(abi).toContain(`kVersion = "${parts.join('.')}-dev"`);
});

test('a library of another version is refused by name', () => {
  writeFileSync(join(folder, 'other.cpp'), 'extern "C" const char* llama_version() { return "0.1.2"; }');
  run('c++', '-shared', '-fPIC', 'other.cpp', '-o', 'other.so');
  expectError(() => native.loadLlama(folder, ['other.so']), 'UNSUPPORTED', /needs llama.cpp .* has 0\.1\.2/);
});

test("operators' parameters lie where they are read", () => {
  const ggml = source('ggml/src/ggml.c')
    .replace(/\/\*.*?\*\//g, '')
    .replace(/\s+/g, '');
  for (const line of [
    'params[16] = { 0, n_dims, mode, 0, n_ctx_orig }',
    'params + 5, &freq_base',
    'params + 6, &freq_scale',
    'params + 7, &ext_factor',
    'params + 8, &attn_factor',
    'params + 9, &beta_fast',
    'params + 10, &beta_slow',
    'ggml_set_op_params_i32(a, 15, n_offs)',
    'params[] = { scale, max_bias, logit_softcap }',
    'result->src[0] = q; result->src[1] = k; result->src[2] = v; result->src[3] = mask;',
    'a->src[4] = sinks',
    'result->src[0] = q; result->src[1] = k; result->src[2] = weights; result->src[3] = mask;',
    'src[0] = mask; result->src[1] = top_k; result->src[2] = score; result->src[3] = blocks; result->src[4] = extra;',
  ]) {
    expect(ggml.includes(line.replaceAll(' ', '')), line).toBe(true);
  }
});
