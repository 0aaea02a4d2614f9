// The two commands: their flags, their ways to a model, and stores.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readSettings } from '../../lib/cli/serve-options.js';
import { openStore } from '../../lib/cli/serve-store.js';
import { obtainOnnx } from '../../lib/onnx/hub/obtain.js';
import { writeScriptedGguf } from '../chat/support/scripted-gguf.js';
import { test as ggufTest } from '../gguf/support/engine.js';
import { startHub } from '../hub/support/server.js';
import { fixture } from '../onnx/support/models.js';
import { temporaryFolder } from '../support/folders.js';
import { hasRedis, startRedis } from '../support/redis.js';
import { CHAT_SERVER, SERVE, startForTest, startServer } from './support/process.js';

const json = (value: unknown) => Buffer.from(JSON.stringify(value));
const LETTERS = [...'abcdefghijklmnopqrstuvwxyz'];
const TOKENIZER = {
  'tokenizer.json': json({
    added_tokens: [],
    normalizer: null,
    pre_tokenizer: { type: 'ByteLevel', add_prefix_space: false, use_regex: true },
    post_processor: null,
    decoder: { type: 'ByteLevel' },
    model: { type: 'BPE', vocab: Object.fromEntries(LETTERS.map((letter, i) => [letter, i])), merges: [] },
  }),
  'tokenizer_config.json': json({ chat_template: '{{ messages[0].content }}' }),
};
const REQUEST = {
  model: 'any',
  temperature: 0,
  max_tokens: 4,
  messages: [{ role: 'user' as const, content: LETTERS.join('') }],
};

function onnxFolder(folder = temporaryFolder()) {
  const graph = {
    'model.onnx': readFileSync(fixture('llama')),
    'model.onnx.data': readFileSync(`${fixture('llama')}.data`),
  };
  mkdirSync(folder, { recursive: true });
  for (const [name, bytes] of Object.entries({ ...graph, ...TOKENIZER }))
    writeFileSync(join(folder, name), bytes);
  return folder;
}

test('npm run chat-server downloads a published ONNX file, with progress, once', async () => {
  const graph = readFileSync(fixture('llama'), 'latin1').replaceAll('model.onnx.data', 'model_q4.onnx_d');
  const files = {
    'onnx/model_q4.onnx': Buffer.from(graph, 'latin1'),
    'onnx/model_q4.onnx_d': readFileSync(`${fixture('llama')}.data`),
  };
  const hub = await startHub(new Map(Object.entries({ ...files, ...TOKENIZER })));
  const server = await startForTest(CHAT_SERVER, ['--model', 'our/model']);
  expect(await server.client.chat.completions.create(REQUEST)).toMatchObject({
    model: 'our/model',
    usage: { completion_tokens: 4 },
  });
  expect(server.stderr).toMatch(/Downloading .* 100%/);
  hub.stop();
  expect(
    await obtainOnnx({ repo: 'our/model', precision: 'int4', modelsDir: join(hub.home, 'pagewise') }),
  ).toBe(server.folder);
});

test('npm run chat-server keeps to an earlier 4-bit export of its default model', async () => {
  const models = temporaryFolder();
  const folder = onnxFolder(join(models, 'HuggingFaceTB/SmolLM2-135M-Instruct/int4'));
  const server = await startForTest(CHAT_SERVER, ['--models-dir', models]);
  await server.stop();
  expect(server).toMatchObject({ folder, stderr: expect.stringContaining('Delete it') });
});

test.each([
  ['an unusable file', { 'onnx/model_q4.onnx': 'not a model' }, /has no safetensors/, true],
  [
    'Gemma 3',
    { 'config.json': '{"architectures":["Gemma3ForCausalLM"]}', 'model.safetensors': '-' },
    /cannot export Gemma3.*GGUF/,
    false,
  ],
  [
    'Gemma 4',
    { 'config.json': '{"architectures":["Gemma4ForConditionalGeneration"]}', 'model.safetensors': '-' },
    /cannot export Gemma4.*GGUF/,
    false,
  ],
  [
    'an export that does not load',
    { 'config.json': '{}', 'model.safetensors': '-' },
    /not kept.*is not an ONNX file.*GGUF/,
    true,
  ],
])('%s is refused, and nothing is left behind', async (_, files, message, downloadsWeights) => {
  const hub = await startHub(new Map(Object.entries(files).map(([name, text]) => [name, Buffer.from(text)])));
  // It is called as: python -m builder --input SOURCE --output TARGET
  const python = join(hub.home, 'python');
  writeFileSync(python, '#!/bin/sh\nmkdir "$6" && echo junk >"$6/model.onnx"\n', { mode: 0o755 });
  await expect(
    obtainOnnx({ repo: 'our/model', precision: 'int4', modelsDir: hub.home, python }),
  ).rejects.toThrow(message);
  expect(hub.fetched.some((path) => !path.endsWith('.json'))).toBe(downloadsWeights);
  expect(readdirSync(join(hub.home, 'our/model'))).toEqual([]);
});

test.each([
  [CHAT_SERVER, ['--cache-mib', 'lots'], /status 1: chat-server: --cache-mib/],
  [SERVE, ['--model', '../no/such/folder'], /status 2: pagewise serve: --model must be a folder or/],
  [SERVE, ['--api-key', ''], /--api-key/],
])('wrong flags are refused: %$', (command, args, message) =>
  expect(startServer(command, args)).rejects.toThrow(message),
);

test.for(['--store-dir', '--store-url'])('with %s, the cache outlives the server', async (flag, { skip }) => {
  skip(flag === '--store-url' && !hasRedis);
  const args = [
    '--model',
    onnxFolder(),
    flag,
    flag === '--store-dir' ? temporaryFolder() : (await startRedis()).url,
  ];
  const ask = async () => {
    const server = await startForTest(SERVE, args);
    const { usage, choices } = await server.client.chat.completions.create(REQUEST);
    const restored = await server.metric('store_total{count="restoredTokens"}');
    expect(await server.stop()).toBe(0);
    return { cached: usage.prompt_tokens_details.cached_tokens, restored, choices };
  };
  const first = await ask();
  expect(first.cached).toBe(0);
  expect(await ask()).toEqual({ ...first, cached: LETTERS.length - 1, restored: LETTERS.length - 1 });
});

test("a store knows a model by all its files' bytes", async () => {
  const folder = temporaryFolder();
  const files = { 'a-00001-of-00002.gguf': '1', 'a-00002-of-00002.gguf': '2', 'b.gguf': '3' };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  const settings = readSettings(['--store-dir', temporaryFolder()]);
  for (const [name, bytes] of Object.entries({ '.': '123', 'a-00001-of-00002.gguf': '12', 'b.gguf': '3' }))
    expect((await openStore(settings, join(folder, name))).options.modelId).toBe(
      createHash('sha256').update(bytes).digest('hex'),
    );
});

ggufTest(
  'pagewise serve listens on loopback, takes its key from the environment, and gives up a taken port',
  async () => {
    const path = join(temporaryFolder(), 'hello.gguf');
    await writeScriptedGguf(path, { replies: [{ say: 'Hello.' }] });
    const { url, client } = await startForTest(SERVE, ['--model', path], { PAGEWISE_API_KEY: 'key' });
    const { hostname, port } = new URL(url);
    expect(hostname).toBe('127.0.0.1');
    await expect(client.models.list()).rejects.toMatchObject({ status: 401 });
    expect(await client.withOptions({ apiKey: 'key' }).responses.create({ input: 'Hi' })).toMatchObject({
      model: 'hello.gguf',
      output_text: 'Hello.',
    });
    await expect(startServer(SERVE, ['--model', path, '--port', port])).rejects.toThrow(
      /status 2.*EADDRINUSE/,
    );
  },
);

test('--shift reuses text that has moved', async () => {
  const { client } = await startForTest(SERVE, ['--model', onnxFolder(), '--shift']);
  const text = Array.from({ length: 400 }, (_, i) => LETTERS[(i * i + (i >> 3)) % 26]).join('');
  const ask = (content: string) =>
    client.chat.completions.create({ ...REQUEST, messages: [{ role: 'user', content }] });
  await ask(`abcdefghijklmnop${text}`);
  expect((await ask(`abcd${text}`)).usage.prompt_tokens_details.cached_tokens).toBeGreaterThan(256);
});

test("import 'pagewise' loads none of the server's libraries", () => {
  const allowed = 'node-gyp-build';
  const hook = `export function resolve(name, context, next) {
    if (!/^(\\.|node:|file:|${allowed}$)/.test(name)) throw new Error('loaded ' + name);
    return next(name, context);
  }`;
  const register = `(await import('node:module')).register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hook)}`)})`;
  const load = (entry: string) =>
    execFileSync(
      process.execPath,
      ['--input-type=module', '-e', `${register}; await import('./dist/${entry}')`],
      { stdio: 'pipe' },
    );
  load('index.js');
  expect(() => load('server/server.js')).toThrow(/loaded /);
});
