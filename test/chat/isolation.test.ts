// A request that is slow, huge or abandoned harms no other.
import { setTimeout } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { expect, onTestFinished, test, vi } from 'vitest';
import { openChat } from '../../lib/chat/index.js';
import { MAX_CALLS, MAX_MESSAGES, MAX_NESTING, MAX_TOOLS, MAX_VALUES } from '../../lib/chat/limits.js';
import { ReplyParser } from '../../lib/chat/parser.js';
import { toRequest } from '../../lib/chat/request.js';
import { assistant, prompterFor, scriptedChat, system, user, WEATHER } from './support/chats.js';
import { TEMPLATE } from './support/templates.js';

const messages = [user('Hi')];
/** With the variable `spin`, it renders for hours. */
const SPINNING = `{% if spin %}{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}{% endif %}${TEMPLATE}`;
const spinning = { messages, templateVariables: { spin: true } };
const nested = (depth: number) => '['.repeat(depth) + ']'.repeat(depth);

test('a render that never ends holds up nobody, stops when its client leaves, and loses no remembered reply', async () => {
  const chat = await scriptedChat({ template: SPINNING, replies: [{ say: 'one two' }] });
  const first = await chat.complete({ messages });
  const leaving = new AbortController();
  const stuck = chat.complete({ ...spinning, signal: leaving.signal }).catch((error) => error);
  expect((await chat.complete({ messages })).choices).toEqual(first.choices);
  leaving.abort();
  expect(await stuck).toMatchObject({ code: 'ABORTED' });
  const { usage } = await chat.complete({ messages: [...messages, first.choices[0].message, user('More')] });
  expect(usage.cachedTokens).toBe(first.usage.promptTokens + first.usage.completionTokens);
});

test('long conversations that never render cannot take every thread', async () => {
  const chat = await scriptedChat({ template: SPINNING, replies: [{ say: 'Yes.' }] });
  const leaving = new AbortController();
  const long = { ...spinning, messages: Array(600).fill(user('Hi')), signal: leaving.signal };
  const stuck = Array.from({ length: 5 }, () => chat.complete(long).catch(({ code }) => code));
  expect((await chat.complete({ messages })).choices[0].message.content).toBe('Yes.');
  leaving.abort();
  expect(new Set(await Promise.all(stuck))).toEqual(new Set(['ABORTED']));
});

test.each([
  ['<|im_end|>', 300_000, /at most 250000 special tokens/],
  ['word ', 7_000_000, /at most 32000000 characters/],
])('a prompt that repeats %s is refused as soon as it is rendered', async (text, times, message) => {
  const { build } = await prompterFor(
    `{% for i in range(1000) %}${text.repeat(times / 1000)}{% endfor %}${TEMPLATE}`,
  );
  await expect(build({ messages })).rejects.toThrow(message);
});

test('a text far longer than any reply at its place is not parsed as one', async () => {
  const { build, builder, tokenizer } = await prompterFor();
  const { generationPrompt } = await build({ messages });
  builder.remember({ generationPrompt, tools: [], tokens: await tokenizer.encode('Yes.') });
  const parsed = vi.spyOn(ReplyParser.prototype, 'push');
  onTestFinished(() => parsed.mockRestore());
  const parsesOf = async (reply: string) => {
    parsed.mockClear();
    await build({ messages: [...messages, assistant(reply), user('So?')] });
    return parsed.mock.calls.length;
  };
  expect([await parsesOf('Yes.'), await parsesOf('No. '.repeat(5000))]).toEqual([1, 0]);
});

test('a render stops at the deadline, and its thread is replaced', async () => {
  const { model } = await scriptedChat({ template: SPINNING, replies: [{ say: 'Yes.' }] });
  const chat = await openChat(model, { deadlineMs: 1000 });
  onTestFinished(() => chat.close());
  await expect(chat.complete(spinning)).rejects.toThrow(
    "rendering the model's template took longer than 1 s",
  );
  expect((await chat.complete({ messages })).choices[0].message.content).toBe('Yes.');
});

test("the chat's own thread is replaced if it dies", async () => {
  const chat = await scriptedChat({ replies: [{ say: 'Yes.' }] });
  const posted = vi.spyOn(Worker.prototype, 'postMessage');
  await chat.countTokens({ messages });
  const [thread] = posted.mock.contexts as Worker[];
  posted.mockRestore();
  await thread.terminate();
  await setTimeout(0);
  expect((await chat.complete({ messages })).choices[0].message.content).toBe('Yes.');
});

test('more choices than slots all come, and equal those that run together', async () => {
  const script = { replies: [{ say: 'abcdefgh' }] };
  const request = { messages, n: 5, seed: 3, temperature: 20, maxTokens: 6 };
  const [narrow, wide] = await Promise.all([
    scriptedChat(script, { maxSequences: 2, maxQueue: 0 }),
    scriptedChat(script),
  ]);
  expect((await narrow.complete(request)).choices).toEqual((await wide.complete(request)).choices);
});

const call = (json: string) => ({ id: 'a', name: 'weather', arguments: json });
const cycle: Record<string, unknown> = {};
cycle.self = cycle;

test.each([
  [() => ({ messages: Array(MAX_MESSAGES + 1).fill(user('')) }), /^messages.length must be at most 20000/],
  [() => ({ tools: Array(MAX_TOOLS + 1).fill(WEATHER) }), /^tools.length must be at most 2048/],
  [
    () => ({ messages: Array(3).fill({ ...assistant(''), toolCalls: Array(MAX_CALLS / 2).fill(call('')) }) }),
    /at most 20000 tool calls/,
  ],
  [
    () => ({ messages: [{ ...assistant(''), toolCalls: [call(`[${'0,'.repeat(MAX_VALUES)}0]`)] }] }),
    /at most 300000 values in the arguments/,
  ],
  [() => ({ schema: { enum: Array(MAX_VALUES).fill(0) } }), /^schema must have at most 100000 values/],
  [
    () => ({ templateVariables: { a: JSON.parse(nested(MAX_NESTING)) } }),
    /^templateVariables must be nested at most 128 deep/,
  ],
  [() => ({ tools: [{ name: 'f', parameters: cycle }] }), /^tools must be nested/],
])('a request past a limit is refused by its name: %$', (fields, message) => {
  expect(() => toRequest({ messages, ...fields() })).toThrow(message);
});

test("a model's own call that is nested too deeply does not end the conversation", async () => {
  const { render, build, builder, tokenizer } = await prompterFor();
  const json = `{"a":${nested(12_000)}}`;
  const history = [...messages, { ...assistant(''), toolCalls: [call(json)] }];
  expect(await render({ messages: history, tools: [WEATHER] })).toContain('invalid_json');
  const { generationPrompt } = await build({ messages, tools: [WEATHER] });
  const tokens = await tokenizer.encode(
    `<tool_call>\n{"name": "weather", "arguments": ${json}}\n</tool_call>`,
  );
  const { bytes } = builder.tokenCache;
  builder.remember({ generationPrompt, tools: [WEATHER], tokens });
  expect(builder.tokenCache.bytes).toBeGreaterThan(bytes + tokens.byteLength);
});

test('a miss is reported when an earlier prompt comes back changed, and only then', async () => {
  const chat = await scriptedChat({ replies: [{ say: 'Yes.' }] });
  const missOf = async (scope: string, ...messages) => (await chat.complete({ messages, scope })).miss;
  const text = (topic: string) => Array.from({ length: 40 }, (_, i) => `${topic} ${i}.`).join(' ');
  const [rules, file] = [text('Rule'), text('Line')];
  // A history that the server has never seen, another question, and a text that a conversation repeats.
  expect(
    await missOf('a', system(`10:01 ${rules}`), user(file), assistant('Yes.'), user('So?')),
  ).toBeUndefined();
  expect(await missOf('a', system(`10:01 ${rules}`), user(text('Page')))).toBeUndefined();
  expect(
    await missOf('a', system(`10:01 ${rules}`), user(text('Page')), assistant('Yes.'), user(file + rules)),
  ).toBeUndefined();
  expect(await missOf('b', system(`10:02 ${rules}`), user('Who?'))).toBeUndefined();
  const miss = await missOf('a', system(`10:02 ${rules}`), user('Who?'));
  expect(miss).toMatchObject({ message: 0, role: 'system' });
  expect(Math.abs(miss.lostTokens - rules.length)).toBeLessThan(32);
});
