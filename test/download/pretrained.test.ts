// SmolLM2-135M-Instruct, exported to ONNX as the docs say. PAGEWISE_PYTHON has scripts/requirements-onnx.txt.
import { execFileSync } from 'node:child_process';
import { copyFileSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { ChatCompletionMessageParam as Message } from 'openai/resources';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { download, filesOf } from '../../lib/gguf/hub/client.js';
import { loadModel } from '../../lib/onnx/index.js';
import { collect, F32 } from '../onnx/support/models.js';
import { Uncut } from '../onnx/support/uncut.js';
import { type Server, startForTest, startServer } from '../server/support/process.js';

const GREEDY = { model: 'any', temperature: 0, max_tokens: 24 };
const user = (content: string) => ({ role: 'user' as const, content });

const REPO = 'HuggingFaceTB/SmolLM2-135M-Instruct';
const source = mkdtempSync(join(tmpdir(), 'pagewise-export-'));
const folder = join(source, 'smollm2');
let server: Server;

beforeAll(async () => {
  await download(
    REPO,
    (await filesOf(REPO)).filter(({ path }) => /^[^/]+\.(json|safetensors)$/.test(path)),
    source,
    { progress: false },
  );
  const builder = [
    '-m',
    'onnxruntime_genai.models.builder',
    '-i',
    source,
    '-o',
    folder,
    '-c',
    join(source, 'builder'),
  ];
  execFileSync(
    process.env.PAGEWISE_PYTHON ?? 'python3',
    [...builder, '-p', 'fp32', '-e', 'cpu', '--extra_options', 'hf_token=false'],
    {
      env: { ...process.env, USE_HUB_KERNELS: '0' },
      stdio: 'pipe',
    },
  );
  copyFileSync(join(source, 'tokenizer.json'), join(folder, 'tokenizer.json'));
  server = await startServer(['--model', folder]);
}, 900_000);
afterAll(async () => {
  expect(await server?.stop()).toBe(0);
  rmSync(source, { recursive: true });
});

test("greedy output matches the uncut graph's in f32", async () => {
  const path = join(folder, 'model.onnx');
  const [model, uncut] = await Promise.all([
    loadModel(path, { ...F32, chunkTokens: 29, tokenizer: folder }),
    Uncut.load(path),
  ]);
  const questions = [
    'Why is the sky blue?',
    'Write a Python function that reverses a list.',
    'Tell me a long story.',
  ];
  const system = 'You are a helpful AI assistant named SmolLM, trained by Hugging Face';
  const prompts = await Promise.all(
    questions.map(async (question) => {
      const turns = `<|im_start|>system\n${system}<|im_end|>\n<|im_start|>user\n${question}<|im_end|>\n`;
      return Array.from(await model.tokenizer.encode(`${turns}<|im_start|>assistant\n`));
    }),
  );
  const outputs = await Promise.all(
    prompts.map((tokens) => collect(model.generate(tokens, { maxTokens: 48 }))),
  );
  for (const [i, tokens] of prompts.entries()) expect(outputs[i]).toEqual(await uncut.greedy(tokens, 48));
  expect(model.stats().reusedTokens).toBeGreaterThan(40);
  await Promise.all([model.close(), uncut.close()]);
});

test('the openai client holds a conversation, and each turn reuses the last', async () => {
  const messages: Message[] = [user('What is the capital of France?')];
  const first = await server.client.chat.completions.create({ ...GREEDY, messages });
  expect(first.choices[0].finish_reason).toBe('stop');
  expect(first.choices[0].message.content).toContain('Paris');

  messages.push(first.choices[0].message, user('What is the capital of Italy?'));
  const stream = server.client.chat.completions.stream({
    ...GREEDY,
    messages,
    stream_options: { include_usage: true },
  });
  const pieces: string[] = [];
  const second = await stream.on('content', (piece) => pieces.push(piece)).finalChatCompletion();
  expect(pieces.length).toBeGreaterThan(3);
  expect(pieces.join('')).toContain('Rome');
  expect(second.usage?.prompt_tokens_details?.cached_tokens).toBe(first.usage?.total_tokens);

  const again = await server.client.chat.completions.create({ ...GREEDY, messages });
  expect(again.choices[0].message.content).toBe(pieces.join(''));
  expect(again.usage?.prompt_tokens_details?.cached_tokens).toBe(Number(again.usage?.prompt_tokens) - 1);
  expect(await server.metric('prompt_cached_tokens_total')).toBeGreaterThan(
    Number(again.usage?.prompt_tokens),
  );
});

test('stop strings and max_tokens end a reply', async () => {
  const messages = [user('What is the capital of France?')];
  const whole = (await server.client.chat.completions.create({ ...GREEDY, messages })).choices[0].message
    .content;
  const stopped = await server.client.chat.completions.create({ ...GREEDY, messages, stop: 'l of Fr' });
  expect(whole).toContain('l of Fr');
  expect(stopped.choices[0]).toMatchObject({
    finish_reason: 'stop',
    message: { content: whole?.split('l of Fr')[0] },
  });
  const cut = await server.client.chat.completions.create({ ...GREEDY, messages, max_tokens: 2 });
  expect(cut).toMatchObject({ choices: [{ finish_reason: 'length' }], usage: { completion_tokens: 2 } });
});

test('it listens on loopback, and lists its model', async () => {
  expect(new URL(server.url).hostname).toBe('127.0.0.1');
  expect((await server.client.models.list()).data).toMatchObject([{ id: 'smollm2' }]);
});

test("with default sampling, the docs' first request gets good answers", { timeout: 600_000 }, async () => {
  const { client } = await startForTest(['--model', REPO]);
  const messages = [user('What is the capital of France?')];
  const { choices } = await client.chat.completions.create({
    model: 'any',
    messages,
    n: 20,
    seed: 1,
    max_tokens: 24,
  });
  expect(choices.filter(({ message }) => message.content?.includes('Paris')).length).toBeGreaterThanOrEqual(
    15,
  );
});
