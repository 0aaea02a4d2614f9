// `pagewise serve`: its flags, its ways to a model, and stores.
import { execFileSync, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { warningOfFaults } from '../../lib/cli/serve-store.js';
import { writeScriptedGguf } from '../chat/support/scripted-gguf.js';
import { test as ggufTest } from '../gguf/support/engine.js';
import { fixture } from '../onnx/support/models.js';
import { WatchedStore } from '../store/watched.js';
import { temporaryFolder } from '../support/folders.js';
import { hasRedis, startRedis } from '../support/redis.js';
import { startForTest, startServer } from './support/process.js';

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
  'tokenizer_config.json': json({ chat_template: '{% for m in messages %}{{ m.content }}{% endfor %}' }),
};
const REQUEST = {
  model: 'any',
  temperature: 0,
  max_tokens: 4,
  messages: [{ role: 'user' as const, content: LETTERS.join('') }],
};

function onnxFolder() {
  const folder = temporaryFolder();
  const graph = {
    'model.onnx': readFileSync(fixture('llama')),
    'model.onnx.data': readFileSync(`${fixture('llama')}.data`),
  };
  for (const [name, bytes] of Object.entries({ ...graph, ...TOKENIZER }))
    writeFileSync(join(folder, name), bytes);
  return folder;
}

test.each([
  [['--cache-mib', 'lots'], /status 2: pagewise serve: --cache-mib/],
  [['--model', '../no/such/folder'], /--model must be a folder or/],
  [['--api-key', ''], /--api-key/],
  [['--chat-template', 'no/such.jinja'], /--chat-template "no\/such.jinja" cannot be used: ENOENT/],
  [['--chat-template', 'LICENSE'], /--chat-template "LICENSE" cannot be used: it has no Jinja/],
  [['--top-p', '2'], /--top-p must be from 0 to 1/],
  [['--cors-origin', 'example.test'], /--cors-origin must be \* or an origin/],
  [['--allow-host', 'box.test:80'], /--allow-host must be \* or a name with no port/],
  [['--api-key', '--shift'], /--api-key needs a value/],
  [['--store-url', 'http://user:secret@box.test'], /--store-url must be like redis:\/\/host:port\n$/],
  [['--store-dir', 'a', '--store-url', 'redis://box.test'], /--store-url.*cannot be used with.*--store-dir/],
  [['--kv-type', 'q8_0+f8'], /--kv-type must be one of .*got 'f8'/],
  [['--kv-type', 'f16+f16+f16'], /--kv-type must be one type, or two/],
])('wrong flags are refused: %j', (args, message) => expect(startServer(args)).rejects.toThrow(message));

test.each([
  ['model.safetensors', /is a folder of safetensors weights; convert it/],
  ['a.gguf', /is a folder with GGUF files; name one of them, such as 'a.gguf'/],
  ['notes.txt', /is a folder with no model.onnx/],
])('a folder with %s is refused for what it is', async (name, message) => {
  const folder = temporaryFolder();
  writeFileSync(join(folder, name), '');
  await expect(startServer(['--model', folder])).rejects.toThrow(message);
});

test('a store that cannot be written stops the start', async () => {
  const file = join(temporaryFolder(), 'not-a-folder');
  writeFileSync(file, '');
  await expect(startServer(['--model', onnxFolder(), '--store-dir', file])).rejects.toThrow(
    /status 2.*not-a-folder" cannot be written: ENOTDIR/,
  );
  // A server of our own, which hangs up on everyone.
  const rude = createServer((socket) => socket.resetAndDestroy()).listen(0, '127.0.0.1');
  onTestFinished(() => void rude.close());
  await once(rude, 'listening');
  const address = `127.0.0.1:${(rude.address() as AddressInfo).port}`;
  const failure = await startServer([
    '--model',
    onnxFolder(),
    '--store-url',
    `redis://user:secret@${address}`,
  ]).catch(String);
  expect(failure).toContain(`--store-url ${address} cannot be written`);
  expect(failure).not.toContain('secret');
});

test('a store that fills up is warned of once, and so is its recovery', async () => {
  const [store, warnings] = [new WatchedStore(), []];
  let room = Infinity;
  const watched = warningOfFaults(store, (message) => warnings.push(message));
  const write = (bytes: number) => {
    store.before = () => bytes > room && Promise.reject(new Error('ENOSPC'));
    return watched.set('key', new Uint8Array(bytes)).catch(() => {});
  };
  await write(1000);
  room = 100;
  for (const bytes of [1000, 10, 1000, 10]) await write(bytes);
  expect(warnings).toEqual([expect.stringMatching(/cannot be written.*ENOSPC/)]);
  room = Infinity;
  for (const bytes of [1000, 1000]) await write(bytes);
  expect(warnings.slice(1)).toEqual(['the store can be written again']);
});

test.for(['--store-dir', '--store-url'])('with %s, the cache outlives the server', async (flag, { skip }) => {
  skip(flag === '--store-url' && !hasRedis);
  const args = [
    '--model',
    onnxFolder(),
    flag,
    flag === '--store-dir' ? temporaryFolder() : (await startRedis()).url,
  ];
  const ask = async () => {
    const server = await startForTest(args);
    const { usage, choices } = await server.client.chat.completions.create(REQUEST);
    const restored = await server.metric('store_total{count="restoredTokens"}');
    expect(await server.stop()).toBe(0);
    return { cached: usage.prompt_tokens_details.cached_tokens, restored, choices };
  };
  const first = await ask();
  expect(first.cached).toBe(0);
  expect(await ask()).toEqual({ ...first, cached: LETTERS.length - 1, restored: LETTERS.length - 1 });
});

ggufTest(
  'pagewise serve listens on loopback, takes its key from the environment, and gives up a taken port',
  async () => {
    const path = join(temporaryFolder(), 'hello.gguf');
    await writeScriptedGguf(path, { replies: [{ say: 'Hello.' }] });
    const { url, client } = await startForTest(['--model', path], { PAGEWISE_API_KEY: 'key' });
    const { hostname, port } = new URL(url);
    expect(hostname).toBe('127.0.0.1');
    await expect(client.models.list()).rejects.toMatchObject({ status: 401 });
    expect(await client.withOptions({ apiKey: 'key' }).responses.create({ input: 'Hi' })).toMatchObject({
      model: 'hello.gguf',
      output_text: 'Hello.',
    });
    await expect(startServer(['--model', path, '--port', port])).rejects.toThrow(/status 2.*EADDRINUSE/);
  },
);

test.for(['--store-dir', '--store-url'])(
  'with %s, an item of Responses outlives the server',
  async (flag, { skip }) => {
    skip(flag === '--store-url' && !hasRedis);
    const args = [
      '--model',
      onnxFolder(),
      flag,
      flag === '--store-dir' ? temporaryFolder() : (await startRedis()).url,
    ];
    const request = { input: REQUEST.messages, max_output_tokens: 1, logit_bias: { 0: 100 } };
    const first = await startForTest(args);
    const [{ id }] = (await first.client.responses.create(request)).output;
    expect(await first.stop()).toBe(0);
    const { client } = await startForTest(args);
    const input = [...REQUEST.messages, { type: 'item_reference' as const, id }, ...REQUEST.messages];
    expect(await client.responses.create({ ...request, input })).toMatchObject({
      usage: { input_tokens: 2 * LETTERS.length + 1 },
    });
  },
);

ggufTest(
  'a model with no template fills gaps by the tokens that its file names, and chats with --chat-template',
  async () => {
    const folder = temporaryFolder();
    const named = Object.fromEntries(
      ['pre', 'suf', 'mid'].map((role, i) => [`tokenizer.ggml.fim_${role}_token_id`, i + 1]),
    );
    const model = await writeScriptedGguf(
      join(folder, 'base.gguf'),
      { template: '', replies: [{ say: 'Hello.' }] },
      named,
    );
    const base = await startForTest(['--model', model]);
    expect(base.log.map(({ msg }) => msg)).toContainEqual(expect.stringContaining('no chat template'));
    const response = await fetch(`${base.url}/infill`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ input_prefix: 'x', input_suffix: 'y' }),
    });
    expect(await response.json()).toMatchObject({ content: 'Hello.', tokens_evaluated: 5 });
    await expect(base.client.responses.create({ input: 'Hi' })).rejects.toMatchObject({
      code: 'no_chat_template',
    });

    const flags = ['--model', model, '--chat-template', join(folder, 'chat.jinja')];
    writeFileSync(flags[3], '\uFEFFQ: {{ messages[0].content }}\r\nA:');
    const { client } = await startForTest(flags);
    expect(await client.responses.create({ input: 'Hi' })).toMatchObject({
      output_text: 'Hello.',
      usage: { input_tokens: 'Q: Hi\nA:'.length },
    });
    const chat = spawnSync(process.execPath, ['dist/cli.js', 'chat', '--threads=1', ...flags, 'Hi'], {
      encoding: 'utf8',
    });
    expect(chat.stdout).toMatch(/Hello\.\n\[reused 0 of 8 tokens/);
  },
);

ggufTest(
  '--kv-type takes a type for keys and one for values, and a pair of equal types is that type',
  async () => {
    const folder = temporaryFolder();
    const model = await writeScriptedGguf(join(folder, 'model.gguf'), { replies: [{ say: 'Hello.' }] });
    const flags = (type: string) => ['--model', model, '--kv-type', type, '--cache-mib', '1'];
    const serve = async (type: string) => {
      const server = await startForTest([...flags(type), '--store-dir', join(folder, 'store')]);
      const { usage, output_text } = await server.client.responses.create({ input: LETTERS.join(' ') });
      expect([output_text, await server.stop()]).toEqual(['Hello.', 0]);
      return { length: Number(server.log[0].cacheLength), hit: usage.input_tokens_details.cached_tokens > 0 };
    };
    const runs = [];
    for (const type of ['q8_0', 'q8_0+q5_1', 'q5_1+q8_0', 'q8_0+q8_0']) runs.push(await serve(type));
    expect(runs.map(({ hit }) => hit)).toEqual([false, false, false, true]);
    const [single, pair] = runs;
    expect(pair.length).toBeGreaterThan(single.length);

    const chat = (input: string) =>
      spawnSync(process.execPath, ['dist/cli.js', 'chat', '--threads=1', ...flags('q8_0+q5_1')], {
        input,
        encoding: 'utf8',
      });
    expect(chat('Hi').stdout).toContain('Hello.');
    expect(chat('x'.repeat(pair.length)).stderr).toContain(`cache holds ${pair.length}`);
  },
);

ggufTest("flags may be repeated, and keys that are given replace the environment's", async () => {
  const path = await writeScriptedGguf(join(temporaryFolder(), 'model.gguf'), {
    replies: [{ say: 'Hello.' }],
  });
  const { url } = await startForTest(
    [
      '--model',
      path,
      '--api-key',
      'one',
      '--api-key=two',
      '--cors-origin',
      'http://App.test/',
      '--no-speculate',
    ],
    { PAGEWISE_API_KEY: 'three' },
  );
  const get = (key: string) =>
    fetch(`${url}/v1/models`, { headers: { 'x-api-key': key, origin: 'http://app.test' } });
  const responses = await Promise.all(['one', 'two', 'three'].map(get));
  expect(responses.map(({ status }) => status)).toEqual([200, 200, 401]);
  expect(responses[0].headers.get('access-control-allow-origin')).toBe('http://app.test');
});

test.each(['chat', 'text'])('--shift reuses text that has moved, in a %s', async (kind) => {
  const { client } = await startForTest(['--model', onnxFolder(), '--shift']);
  const text = Array.from({ length: 400 }, (_, i) => LETTERS[(i * i + (i >> 3)) % 26]).join('');
  const ask = (content: string) =>
    kind === 'chat'
      ? client.chat.completions.create({ ...REQUEST, messages: [{ role: 'user', content }] })
      : client.completions.create({ model: 'any', prompt: content, max_tokens: 4 });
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
