// Files that are missing, damaged or split, a file's tokenizer, and llama.cpp's own package.
import { copyFileSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test as anyTest, expect } from 'vitest';
import { writeGguf } from '../../lib/gguf/convert/writer.js';
import { findLibraries, PACKAGE_NAME, PACKAGE_VERSION, PLATFORMS } from '../../lib/gguf/libraries.js';
import { expectError } from '../support/errors.js';
import { temporaryFolder } from '../support/folders.js';
import { expectSameBits } from '../support/numbers.js';
import { openEngine, test } from './support/engine.js';
import { fixture } from './support/fixtures.js';
import { randomModel, randomPrompt, VOCAB, writeRandomModel } from './support/random-models.js';

const { path: good, ids, expectLogits } = fixture('llama');
const refusal = (reason: RegExp) => ({ code: 'UNSUPPORTED', message: expect.stringMatching(reason) });

anyTest('a missing file, and a folder', async () => {
  const folder = temporaryFolder();
  await expect(openEngine(join(folder, 'a.gguf'))).rejects.toMatchObject({
    code: 'ENOENT',
    message: expect.stringContaining('a.gguf'),
  });
  await expect(openEngine(folder)).rejects.toMatchObject(refusal(/is a folder/));
});

test.each([
  ['is empty', () => '', /is empty/],
  ['is something else', () => '<!doctype html>', /is not a GGUF file/],
  ['ends in its metadata', (bytes: Buffer) => bytes.subarray(0, 200), /is cut short or damaged/],
  ['ends in its weights', (bytes: Buffer) => bytes.subarray(0, -100), /corrupted or incomplete/],
  ['is of a later version', (bytes: Buffer) => bytes.fill(9, 4, 5), /version 9/],
])('a file that %s', async (_, change, reason) => {
  const path = join(temporaryFolder(), 'model.gguf');
  writeFileSync(path, change(readFileSync(good)));
  await expect(openEngine(path)).rejects.toMatchObject(refusal(reason));
});

test('an architecture that llama.cpp lacks', async () => {
  const path = await writeRandomModel('llama', 1, { 'general.architecture': 'nonesuch' });
  await expect(openEngine(path)).rejects.toMatchObject(refusal(/unknown model architecture: 'nonesuch'/));
});

test('a name with spaces, a percent sign and accents', async () => {
  const path = join(temporaryFolder(), 'mö del %s.bin');
  copyFileSync(good, path);
  expectLogits(9, await (await openEngine(path)).cold(ids.slice(0, 9)));
});

test('a split model loads from any part, and a missing part is named', async () => {
  const { metadata, tensors } = randomModel('llama', 2);
  const folder = temporaryFolder();
  const paths = [1, 2].map((part) => join(folder, `model-0000${part}-of-00002.gguf`));
  for (const [index, path] of paths.entries()) {
    const own = tensors.filter((_, i) => i % 2 === index);
    const split = { 'split.no': { u16: index }, 'split.count': { u16: 2 } };
    await writeGguf(
      path,
      { ...split, 'split.tensors.count': { i32: tensors.length }, ...(index === 0 && metadata) },
      own,
    );
  }
  const prompt = randomPrompt(5, 1);
  const expected = await (await openEngine(await writeRandomModel('llama'))).cold(prompt);
  for (const path of paths) expectSameBits(await (await openEngine(path)).cold(prompt), expected);

  rmSync(paths[1]);
  await expect(openEngine(paths[0])).rejects.toThrow(/ENOENT.*model-00002-of-00002\.gguf/);
});

test("a file's tokenizer", async () => {
  const bytes = Array.from(
    { length: 256 },
    (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, '0')}>`,
  );
  const words = ['hi', 'h', 'i', '<|a long name of a control token|>'];
  const tokens = ['<unk>', '<s>', '</s>', ...bytes, ...words];
  while (tokens.length < VOCAB) tokens.push(`unused${tokens.length}`);
  const [hi, control] = [tokens.indexOf('hi'), tokens.indexOf(words[3])];
  const [NORMAL, UNKNOWN, CONTROL, BYTE] = [1, 2, 3, 6];
  const types = new Int32Array(VOCAB).fill(NORMAL).fill(BYTE, 3, 259).fill(CONTROL, 1, 3).with(0, UNKNOWN);
  const path = await writeRandomModel('llama', 1, {
    'tokenizer.ggml.model': 'llama',
    'tokenizer.ggml.tokens': tokens,
    'tokenizer.ggml.token_type': types.with(control, CONTROL),
    'tokenizer.ggml.add_space_prefix': false,
    'tokenizer.chat_template': '{{ "é" }}',
  });
  const { info, encode, piece } = (await openEngine(path)).tokenizer;
  expect(info).toEqual({
    chatTemplate: '{{ "é" }}',
    bosToken: 1,
    eosToken: 2,
    addsBos: true,
    stopTokens: [2],
    controlTokens: [0, 1, 2, control],
  });
  const text = `hi\0😀${words[3]}`;
  const special = [...encode(text, { addSpecial: true, parseSpecial: true })];
  expect(special).toEqual([1, hi, ...Array.from(Buffer.from('\0😀'), (byte) => 3 + byte), control]);
  expect(Buffer.concat(special.map(piece)).toString()).toBe(`<s>${text}`);
  expect(encode(text, { addSpecial: false, parseSpecial: false })).not.toContain(control);
  // Each space becomes a mark of three bytes, which makes more tokens than the text has bytes.
  expect(encode(' '.repeat(9), { addSpecial: false, parseSpecial: false })).toHaveLength(27);
  expect(encode('', { addSpecial: false, parseSpecial: false })).toHaveLength(0);
  expectError(() => piece(VOCAB), RangeError, /token must be from 0 to 299/);

  expect((await openEngine(good)).tokenizer).toBeUndefined();
});

anyTest("llama.cpp's package is asked for by name, and another version is refused", () => {
  const project = temporaryFolder();
  const from = join(project, 'index.js');
  const root = join(project, 'node_modules', PACKAGE_NAME);
  const wanted = `${PACKAGE_NAME}@${PACKAGE_VERSION}`;
  expectError(() => findLibraries(from), 'UNSUPPORTED', new RegExp(`${wanted}, which is not installed`));

  mkdirSync(join(root, 'dist'), { recursive: true });
  writeFileSync(join(root, 'dist/index.js'), '');
  writeFileSync(join(root, 'package.json'), JSON.stringify({ version: '3.1.0', main: 'dist/index.js' }));
  expectError(() => findLibraries(from), 'UNSUPPORTED', new RegExp(`${wanted}, but .* is version 3.1.0`));
});

anyTest('package.json has the package of every platform, at the version that the engine wants', () => {
  const { optionalDependencies } = JSON.parse(
    readFileSync(new URL('../../package.json', import.meta.url), 'utf8'),
  );
  const versions = Object.entries(optionalDependencies).filter(([name]) =>
    name.startsWith('@node-llama-cpp/'),
  );
  expect(versions).toEqual(
    Object.values(PLATFORMS)
      .sort()
      .map((name) => [`@node-llama-cpp/${name}`, PACKAGE_VERSION]),
  );
});
