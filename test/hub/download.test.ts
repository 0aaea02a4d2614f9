import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { isName } from '../../lib/gguf/hub/name.js';
import { downloadModel } from '../../lib/gguf/index.js';
import { filesIn } from '../support/folders.js';
import { checkpoint, converted, toJson, toSafetensors } from './support/checkpoint.js';
import { startHub } from './support/server.js';

const get = (name: string, options = {}) => downloadModel(name, { progress: false, ...options });
/** Each file holds its own path. */
const named = (...paths: string[]) => new Map(paths.map((path) => [path, Buffer.from(path)]));
const contentsBeside = (path: string) =>
  filesIn(dirname(path))
    .sort()
    .map((file) => readFileSync(file, 'utf8'));

const SPLIT = ['BF16/m-BF16-00001-of-00002.gguf', 'BF16/m-BF16-00002-of-00002.gguf'];
const QUANTS = named(
  'README.md',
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

test('a path is not taken for a name', () => {
  const names = ['our/model', 'our/model:Q4_0', 'our/model.gguf:Q4_0'];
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

test('HF_TOKEN opens a private repository, and two downloads at once agree', async () => {
  const hub = await startHub(named('only.gguf'));
  hub.token = 'hf_stand_in';
  vi.stubEnv('HF_TOKEN', hub.token);
  const [first, second] = await Promise.all([get('our/model'), get('our/model')]);
  expect([first, contentsBeside(first)]).toEqual([second, ['only.gguf']]);
});

test.each([
  ['is short', (response, bytes) => response.end(bytes.subarray(1)), /got 30 of its 31 bytes/],
  ['is damaged', (response, bytes) => response.end(bytes.toReversed()), /SHA-256/],
  ['breaks off', (response) => response.write('a', () => response.destroy()), /failed/],
  ['is refused', (response) => response.writeHead(503).end(), /503/],
])('nothing is kept if the last part %s', async (_, fault, message) => {
  const hub = await startHub(named(...SPLIT));
  hub.send = (response, bytes, path) => (path === SPLIT[1] ? fault(response, bytes) : response.end(bytes));
  const failure = get('our/model');
  await expect(failure).rejects.toMatchObject({
    code: 'DOWNLOAD_FAILED',
    message: expect.stringContaining(SPLIT[1]),
  });
  await expect(failure).rejects.toThrow(message);
  expect(filesIn(hub.home)).toEqual([]);
});

describe('a download that has stalled', () => {
  async function stall<Started>(start: () => Started) {
    const hub = await startHub(named(...SPLIT));
    const { send } = hub;
    hub.send = (response, bytes, path) => (path === SPLIT[1] ? response.write('a') : response.end(bytes));
    const started = start();
    await vi.waitFor(() => expect(hub.fetched).toEqual(SPLIT), { timeout: 60_000 });
    hub.send = send;
    return { hub, started };
  }

  function startChat() {
    const child = spawn(process.execPath, ['dist/cli.js', 'chat', '--model', 'our/model']);
    onTestFinished(() => void child.kill('SIGKILL'));
    return child;
  }

  test('leaves nothing when it is aborted', async () => {
    const controller = new AbortController();
    const { hub, started } = await stall(() => get('our/model', { signal: controller.signal }));
    controller.abort();
    await expect(started).rejects.toMatchObject({ code: 'ABORTED' });
    expect(filesIn(hub.home)).toEqual([]);
  });

  test('has shown its progress, and leaves nothing on Ctrl-C', async () => {
    const { hub, started } = await stall(startChat);
    started.kill('SIGINT');
    const [stderr, [status]] = await Promise.all([text(started.stderr), once(started, 'exit')]);
    expect([stderr, status, filesIn(hub.home)]).toEqual([
      expect.stringMatching(/Downloading \[.*% of 1 MB/),
      130,
      [],
    ]);
  });

  test('is cleared away by the next one if its process was killed', async () => {
    const { hub, started } = await stall(startChat);
    started.kill('SIGKILL');
    await once(started, 'exit');
    const path = await get('our/model');
    expect(contentsBeside(path)).toEqual(SPLIT);
    expect(readdirSync(join(hub.home, 'pagewise/our/model/gguf'))).toEqual([
      '@default.ref',
      basename(dirname(path)),
    ]);
  });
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
