import { spawn } from 'node:child_process';
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { basename } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { isName } from '../../lib/gguf/hub/name.js';
import { filesIn } from '../support/folders.js';
import { checkpoint, converted, toJson, toSafetensors } from './support/checkpoint.js';
import { contentsBeside, get, named, SPLIT } from './support/files.js';
import { startHub } from './support/server.js';

const QUANTS = named(
  'README.md',
  'MTP/m-Q8_0-MTP.gguf',
  'MTP/m-Q3_K_M-MTP.gguf',
  'm-Q5_0-mtp.gguf',
  'mmproj-F16.gguf',
  'imatrix.gguf',
  'm-UD-Q4_K_M.gguf',
  'm-Q4_K_M.gguf',
  'm-Q4_K.gguf',
  'm-UD-Q5_K_XL.gguf',
  'm.f16.gguf',
  'm-Q8_0-00001-of-00002.gguf',
  'm-Q8_0-00002-of-00002.gguf',
  'm-Q8_0.gguf',
  'm-Q6_K-00002-of-00003.gguf',
  'a-Q2_K.gguf',
  'b-Q2_K.gguf',
  'é #1?%-IQ1_S.gguf',
  ...SPLIT.toReversed(),
);

test.each([
  ['', ['m-Q4_K_M.gguf']],
  [':q4_k', ['m-Q4_K.gguf']],
  [':UD-Q4_K_M', ['m-UD-Q4_K_M.gguf']],
  [':Q5_K_XL', ['m-UD-Q5_K_XL.gguf']],
  [':F16', ['m.f16.gguf']],
  [':Q8_0', ['m-Q8_0.gguf']],
  [':Q5_0', ['m-Q5_0-mtp.gguf']],
  [':BF16', SPLIT],
  [':b-Q2_K.gguf', ['b-Q2_K.gguf']],
  [':IQ1_S', ['é #1?%-IQ1_S.gguf']],
])('our/model%s is %j', async (tag, paths) => {
  const hub = await startHub(QUANTS);
  const path = await get(`our/model${tag}`);
  expect([basename(path), hub.fetched, contentsBeside(path)]).toEqual([basename(paths[0]), paths, paths]);
});

test.each([
  ['our/model:Q3_K_M', QUANTS, /has no Q3_K_M file; it has 'm-BF16', 'a-Q2_K'/],
  ['our/model:Q2_K', QUANTS, /several files that fit.*'a-Q2_K', 'b-Q2_K'$/],
  ['our/model:Q6_K', QUANTS, /has 1 of the 3 parts of 'm-Q6_K'/],
  ['our/model', named('pytorch_model.bin'), /no GGUF model, and no model.safetensors/],
  ['our/model', named('model.safetensors', 'config.json'), /no tokenizer.json/],
  ['our/model:Q4_K_M', checkpoint().files, /only safetensors, which are converted to Q8_0/],
  ['our/typo', QUANTS, /our\/typo is not on disk.*check the name.*HF_TOKEN/],
  ['../model', QUANTS, /name must be like owner\/name/],
])('%s is refused before any download, case %#', async (name, files, message) => {
  const hub = await startHub(files);
  await expect(get(name)).rejects.toThrow(message);
  expect([hub.fetched, readdirSync(hub.home)]).toEqual([[], []]);
});

test('a drafter is not taken for the model, though its quantisation is preferred', async () => {
  await startHub(named('MTP/m-Q8_0-MTP.gguf', 'dspark/m-Q8_0.gguf', 'mtp-m-Q8_0.gguf', 'm-Q5_K_M.gguf'));
  expect(basename(await get('our/model'))).toBe('m-Q5_K_M.gguf');
});

test.each([
  ['hf.co/our/model:Q8_0', 'our/model:Q8_0'],
  ['hf.co/our/model:latest', 'our/model'],
  ['https://huggingface.co/our/model', 'our/model'],
])('%s is %s', async (long, short) => {
  await startHub(QUANTS);
  expect(await get(long)).toBe(await get(short));
});

test('a path is not taken for a name', () => {
  const names = ['our/model', 'hf.co/our/model:Q4_0', 'our/model:Q4_0', 'our/model.gguf:Q4_0'];
  expect([...names, 'lib/gguf', 'models/typo.gguf', './our/model', 'a/b/c', 'model'].filter(isName)).toEqual(
    names,
  );
});

test('a kept model needs no hub, and one that was deleted comes back', async () => {
  const hub = await startHub(QUANTS);
  const [path, split] = [await get('our/model'), await get('our/model:BF16')];
  rmSync(split);
  expect(contentsBeside(await get('our/model:BF16'))).toEqual(SPLIT);
  hub.stop();
  expect([await get('our/model'), await get('our/model:q4_k_m')]).toEqual([path, path]);
  await expect(get('our/model:Q8_0')).rejects.toMatchObject({ code: 'DOWNLOAD_FAILED' });
});

test('two downloads at once agree', async () => {
  await startHub(named('only.gguf'));
  const [first, second] = await Promise.all([get('our/model'), get('our/model')]);
  expect([first, contentsBeside(first)]).toEqual([second, ['only.gguf']]);
});

describe('a repository with only safetensors', () => {
  test('is converted from its shards, and only the result is kept', async () => {
    const { files, weights } = checkpoint();
    const expected = readFileSync(await converted(files));
    files.delete('model.safetensors');
    files.set('model-00001-of-00002.safetensors', toSafetensors(new Map([...weights].slice(0, 7))));
    files.set('model-00002-of-00002.safetensors', toSafetensors(new Map([...weights].slice(7))));
    files.set('consolidated.safetensors', Buffer.from('another layout'));
    const hub = await startHub(files);
    const path = await get('our/model');
    expect(readFileSync(path).equals(expected)).toBe(true);
    expect(filesIn(hub.home).filter((file) => !file.endsWith('.ref'))).toEqual([path]);
    hub.stop();
    expect(await get('our/model:Q8_0')).toBe(path);
  });

  test('shows the progress of its conversion', async () => {
    await startHub(checkpoint().files);
    const script = "(await import('./dist/gguf/index.js')).downloadModel('our/model')";
    const child = spawn(process.execPath, ['--input-type=module', '-e', script]);
    expect(await text(child.stderr)).toMatch(/Converting to Q8_0 \[.*\] 100% of 1 MB/);
  });

  test('is refused before its weights are fetched, if it is no Llama', async () => {
    const hub = await startHub(checkpoint().files.set('config.json', toJson({ model_type: 'gemma3' })));
    await expect(get('our/model')).rejects.toMatchObject({
      code: 'UNSUPPORTED',
      message: expect.stringMatching(/gemma3.*GGUF repository/),
    });
    expect(hub.fetched).not.toContain('model.safetensors');
  });

  test('leaves nothing if the conversion fails at the last weight', async () => {
    const { files, weights } = checkpoint();
    weights.get('lm_head.weight').values[5] = Infinity;
    const hub = await startHub(files.set('model.safetensors', toSafetensors(weights)));
    await expect(get('our/model')).rejects.toThrow('lm_head.weight holds Infinity');
    expect(filesIn(hub.home)).toEqual([]);
  });
});
