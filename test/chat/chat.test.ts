import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import {
  type Chat,
  type ChatRequest,
  type Message,
  openChat,
  PromptTooLongError,
} from '../../lib/chat/index.js';
import { loadModel } from '../../lib/gguf/index.js';
import { loadModel as loadOnnx } from '../../lib/onnx/index.js';
import { test as ggufTest } from '../gguf/support/engine.js';
import { BYTE_LEVEL, checkpoint } from '../hub/support/checkpoint.js';
import { startHub } from '../hub/support/server.js';
import { temporaryFolder } from '../support/folders.js';
import { assistant, chatOn, scriptedChat, system, user, WEATHER } from './support/chats.js';
import { writeScriptedGguf } from './support/scripted-gguf.js';
import { FAMILIES, type Family, HERMES, realTemplate, TEMPLATES } from './support/templates.js';

const messages = [system('You answer in few words, and you look things up.'), user('Hi')];
const ARGUMENTS = { zip: '75001', days: 2 };

const toolScript = ({ think, call, answer }: Family) => [
  { say: think('I need the forecast.') + call('weather', ARGUMENTS) },
  { when: 'SUNNY', say: think('That will do.') + answer('Take a hat.') },
];

/** Returns the messages, and how many tokens of the first step the second computed again. */
async function toolLoop(chat: Chat, { reasons }: Family, more: Partial<ChatRequest> = {}) {
  const first = await chat.complete({ messages, tools: [WEATHER], ...more });
  const [{ message, finishReason }] = first.choices;
  expect([finishReason, message.content, message.reasoning]).toEqual([
    'toolCalls',
    '',
    reasons ? 'I need the forecast.' : undefined,
  ]);
  expect(message.toolCalls.map((call) => [call.name, JSON.parse(call.arguments)])).toEqual([
    ['weather', ARGUMENTS],
  ]);

  const history: Message[] = [
    ...messages,
    message,
    { role: 'tool', toolCallId: message.toolCalls[0].id, content: 'SUNNY' },
  ];
  const second = await chat.complete({ messages: history, tools: [WEATHER], scope: more.scope });
  expect(second.choices).toEqual([
    {
      message: { ...assistant('Take a hat.'), ...(reasons && { reasoning: 'That will do.' }) },
      finishReason: 'stop',
    },
  ]);
  expect(second.miss).toBeUndefined();
  return first.usage.promptTokens + first.usage.completionTokens - second.usage.cachedTokens;
}

test('a tool loop reuses every token, on a model that resumes only at checkpoints', async () => {
  expect(await toolLoop(await scriptedChat({ replies: toolScript(HERMES), recurrent: true }), HERMES)).toBe(
    0,
  );
});

test("toolChoice 'none' keeps the cached prompt, and the model cannot start a call", async () => {
  const chat = await scriptedChat({ replies: [{ say: HERMES.call('weather', ARGUMENTS) }] });
  const request = { messages, tools: [WEATHER] };
  const called = await chat.complete(request);
  expect(called.choices[0].finishReason).toBe('toolCalls');
  const [opener] = await chat.model.tokenizer.encode('<tool_call>');
  // Of the other tokens, the bias makes "x" the likeliest.
  const logitBias = { [opener]: 100, ['x'.charCodeAt(0)]: 1 };
  const { choices, usage } = await chat.complete({ ...request, toolChoice: 'none', logitBias });
  expect(usage.cachedTokens).toBe(called.usage.promptTokens - 1);
  expect(choices).toEqual([{ message: assistant(expect.stringMatching(/^x/)), finishReason: 'stop' }]);
});

describe.skipIf(!TEMPLATES)('under published templates', () => {
  ggufTest.each(FAMILIES)(
    '$template: a GGUF file completes a tool loop that reuses every token',
    async (family) => {
      const script = { template: realTemplate(family.template), replies: toolScript(family) };
      const path = await writeScriptedGguf(join(temporaryFolder(), 'model.gguf'), script);
      const chat = await chatOn(await loadModel(path, { threads: 1 }));
      expect(chat.toolFormat).toBe(family.format);
      expect(await toolLoop(chat, family, { temperature: 1 })).toBe(0);
      expect(await toolLoop(chat, family, { toolChoice: 'required', scope: 'forced' })).toBe(0);
    },
  );

  test('a healthy Qwen 3.5 turn is no miss, and thinking can be switched off', async () => {
    const replies = [
      { say: 'Six and one.\n</think>\n\nSeven.' },
      { when: '<think>\n\n</think>', say: 'Eight.' },
    ];
    const chat = await scriptedChat({ template: realTemplate('qwen3_5_think'), replies, recurrent: true });
    const first = await chat.complete({ messages });
    const { message } = first.choices[0];
    expect(message).toEqual({ ...assistant('Seven.'), reasoning: 'Six and one.' });
    const second = await chat.complete({ messages: [...messages, message, user('More')], thinking: false });
    expect(second.choices[0].message).toEqual(assistant('Eight.'));
    expect(second.miss).toBeUndefined();
    // What is lost is the start of the reply: "\n<|im_start|>assistant\n<think>\n".
    expect(first.usage.promptTokens - second.usage.cachedTokens).toBeLessThanOrEqual(14);
    // The template drops an empty thought too, but that is no reason to compute the reply again.
    const later = [...messages, message, user('More'), assistant('Eight.'), user('And?')];
    const { usage } = await chat.complete({ messages: later, thinking: false });
    expect(usage.cachedTokens).toBe(second.usage.promptTokens + second.usage.completionTokens);
  });
});

test('a reply maps to its tokens only in its own scope, and only if it is unchanged', async () => {
  const chat = await scriptedChat({ replies: [{ say: 'one two three END four' }] });
  const count = (content: string, scope: string) =>
    chat.countTokens({ messages: [...messages, assistant(content), user('?')], scope });
  const plain = await count('one two three', 'a');
  const { choices } = await chat.complete({ messages, scope: 'a', stop: ['END'] });
  expect(choices).toEqual([{ message: assistant('one two three '), finishReason: 'stop', stop: 'END' }]);
  // The script has a token for each of "on", "tw", "th" and "re", and the client has trimmed a space.
  expect(await count('one two three', 'a')).toBe(plain - 4 + 1);
  expect(await count('one two three', 'b')).toBe(plain);
  expect(await count('one two threx', 'a')).toBe(plain);
});

test('a miss names the message in which it began, and a new conversation is none', async () => {
  const chat = await scriptedChat({ replies: [{ say: 'Yes.' }], recurrent: true });
  const history = (date: string) => [
    messages[0],
    user(`${date} ${'x'.repeat(100)}`),
    assistant('Yes.'),
    user('So?'),
  ];
  expect((await chat.complete({ messages })).miss).toBeUndefined();
  expect((await chat.complete({ messages: history('Monday').slice(0, 2) })).miss).toBeUndefined();
  expect((await chat.complete({ messages: history('Monday') })).miss).toBeUndefined();
  const { miss } = await chat.complete({ messages: history('Friday') });
  expect(miss).toMatchObject({
    message: 1,
    role: 'user',
    description: expect.stringContaining('messages[1]'),
  });
  expect(miss.lostTokens).toBeGreaterThan(100);
});

ggufTest("n choices compute the prompt once, and log-probabilities are the model's", async () => {
  await startHub(checkpoint().files);
  const model = await loadModel('our/model', { threads: 1 });
  const chat = await chatOn(model);
  const request = { messages: [user('x'.repeat(300))], maxTokens: 4, temperature: 2, seed: 5, logprobs: 3 };
  const { choices, usage } = await chat.complete({ ...request, n: 4 });
  expect(usage).toMatchObject({ cachedTokens: 0, completionTokens: 16 });
  expect(model.stats().reusedTokens).toBe(3 * (usage.promptTokens - 1));
  const drawn = (choice: (typeof choices)[0]) => JSON.stringify(choice.logprobs.map(({ bytes }) => bytes));
  expect(new Set(choices.map(drawn)).size).toBe(4);
  expect(drawn((await chat.complete(request)).choices[0])).toBe(drawn(choices[0]));

  const prompt = await model.tokenizer.encode(
    `<|im_start|>user\n${'x'.repeat(300)}<|im_end|>\n<|im_start|>assistant\n`,
  );
  const logits = [...(await model.logits(prompt))];
  const total = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
  const [{ top, bytes, logprob }] = choices[0].logprobs;
  const likeliest = logits.toSorted((a, b) => b - a).slice(0, 3);
  expect(top.map((entry) => entry.logprob)).toEqual(
    likeliest.map((logit) => expect.closeTo(logit - total, 4)),
  );
  expect(logprob).toBeCloseTo(
    logits[logits.findIndex((_, token) => model.tokenizer.piece(token).join() === bytes.join())] - total,
    4,
  );
});

test('refusals come before the stream, and every way out frees the request', async () => {
  const chat = await scriptedChat(
    { replies: [{ say: 'x'.repeat(900) }], contextLength: 1000, tokenMs: 1 },
    { maxSequences: 2, maxQueue: 0 },
  );
  const refusals: [object, RegExp][] = [
    [{ messages: [] }, /^messages.length/],
    [{ messages: [{ role: 'user', content: null }] }, /^messages\[0\].content/],
    [{ topP: 2 }, /^topP/],
    [{ maxTokens: 0 }, /^maxTokens/],
    [{ toolChoice: { name: 'f' } }, /^toolChoice.name/],
    [{ image: 1 }, /unknown field 'image'/],
    [{ signal: AbortSignal.abort() }, /aborted/],
  ];
  for (const [fields, message] of refusals)
    await expect(chat.stream({ messages, ...fields })).rejects.toThrow(message);
  const tooLong = await chat.stream({ messages: [user('x'.repeat(1000))] }).catch((error) => error);
  expect(tooLong).toBeInstanceOf(PromptTooLongError);
  expect(tooLong).toMatchObject({ tokens: 1019, limit: 1000 });

  for await (const _ of await chat.stream({ messages, n: 2 })) break;
  expect(chat.model.stats()).toMatchObject({ running: 0, waiting: 0 });
  const controller = new AbortController();
  const stream = await chat.stream({ messages, n: 2, signal: controller.signal });
  controller.abort();
  await expect(stream.collect()).rejects.toMatchObject({ code: 'ABORTED' });
  expect(chat.model.stats()).toMatchObject({ running: 0, waiting: 0 });

  const { choices, usage } = await chat.complete({ messages: [user('x'.repeat(970))], maxTokens: 5000 });
  expect([choices[0].finishReason, usage.promptTokens + usage.completionTokens]).toEqual(['length', 1001]);
  await expect(openChat(chat.model, { template: '{% if %}' })).rejects.toThrow(/template cannot be read/);
  await chat.close();
  await expect(chat.stream({ messages })).rejects.toMatchObject({ code: 'CLOSED' });
});

test('a prefill is continued, and not repeated', async () => {
  const chat = await scriptedChat({
    replies: [{ say: 'No.' }, { when: 'assistant\nIt is', say: ' seven.' }],
  });
  expect((await chat.complete({ messages, prefill: 'It is' })).choices[0].message.content).toBe(' seven.');
});

test('an ONNX model chats with the tokenizer in a folder', async () => {
  const folder = temporaryFolder();
  const vocab = Object.fromEntries([...'abcdefghijklmnopqrstuvwxyzĊĠ{}":'].map((text, id) => [text, id]));
  const added_tokens = ['<|im_start|>', '<|im_end|>'].map((content, i) => ({
    id: 32 + i,
    content,
    special: true,
  }));
  const tokenizer = {
    ...BYTE_LEVEL,
    added_tokens,
    model: { type: 'BPE', vocab, merges: [] },
    decoder: { type: 'ByteLevel' },
  };
  for (const [name, data] of checkpoint({ tokenizer }).files) writeFileSync(join(folder, name), data);
  const chat = await chatOn(await loadOnnx('test/fixtures/onnx/qwen35', { tokenizer: folder, threads: 1 }));
  const question = [user('is it so')];
  const first = await chat.complete({ messages: question, schema: { enum: ['yes', 'no'] } });
  expect(first.choices[0].message.content).toMatch(/^"(yes|no)"$/);
  const second = await chat.complete({
    messages: [...question, first.choices[0].message, user('why')],
    maxTokens: 1,
  });
  expect(second.usage.cachedTokens).toBe(first.usage.promptTokens + first.usage.completionTokens);
});
