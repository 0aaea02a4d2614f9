// The programs in examples/ that import pagewise as its users do.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import OpenAI from 'openai';
import { expect, onTestFinished, test } from 'vitest';
import { writeScriptedGguf } from './chat/support/scripted-gguf.js';
import { test as ggufTest } from './gguf/support/engine.js';
import { startListener } from './server/support/process.js';
import { temporaryFolder } from './support/folders.js';

const example = (name: string) => ['--import', 'tsx', `examples/${name}.ts`];

test('the forward pass reuses its first turn, and writes what a cold run does', () => {
  const output = execFileSync(process.execPath, example('forward-pass'), { encoding: 'utf8' });
  const turns = Array.from(output.matchAll(/^reused (\d+ of \d+) tokens, and wrote (.*)$/gm));
  // The last token of a reply has not been through the model.
  expect(turns.map(([, reused]) => reused)).toEqual(['0 of 50', '57 of 61', '0 of 61']);
  const [first, warm, cold] = turns.map(([, , reply]) => reply);
  expect(warm).toBe(cold);
  expect(warm).not.toBe(first);
});

ggufTest('the service keeps its users apart, refuses strangers, and exits by itself', async () => {
  const path = await writeScriptedGguf(join(temporaryFolder(), 'model.gguf'), {
    replies: [{ say: 'Hello.' }],
  });
  const { url, stop } = await startListener([...example('service'), path, '0']);
  onTestFinished(async () => void (await stop()));
  const ask = (apiKey: string) =>
    new OpenAI({ baseURL: `${url}/llm/v1`, apiKey }).responses.create({ input: 'Hi' });
  const replies = [await ask('ada-token'), await ask('bob-token'), await ask('ada-token')];
  expect(replies).toMatchObject(Array(3).fill({ output_text: 'Hello.' }));
  expect(replies.map(({ usage }) => usage.input_tokens_details.cached_tokens > 0)).toEqual([
    false,
    false,
    true,
  ]);
  await expect(ask('other')).rejects.toMatchObject({ status: 401, message: '401 unknown token' });
  const me = await fetch(`${url}/me`, { headers: { authorization: 'Bearer bob-token' } });
  expect(await me.json()).toEqual({ user: 'bob' });
  expect(await stop()).toBe(0);
});
