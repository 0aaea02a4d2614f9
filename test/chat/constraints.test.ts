import { Ajv } from 'ajv';
import { describe, expect, test } from 'vitest';
import type { ChatRequest } from '../../lib/chat/index.js';
import { loadModel } from '../../lib/gguf/index.js';
import { test as ggufTest } from '../gguf/support/engine.js';
import { checkpoint, converted } from '../hub/support/checkpoint.js';
import { accepts as fitsGrammar } from '../schema/support/texts.js';
import { chatOn, prompterFor, scriptedChat, user, WEATHER } from './support/chats.js';
import { FAMILIES, HERMES, realTemplate, TEMPLATES } from './support/templates.js';

const messages = [user('Hi')];
const ajv = new Ajv();

async function acceptor(request: Partial<ChatRequest>, template?: string) {
  const { build } = await prompterFor(template);
  const { grammar } = await build({ messages, ...request });
  return (text: string) => fitsGrammar(grammar, text);
}

test('a schema leaves tools open, and a named tool is the only one', async () => {
  const tools = [WEATHER, { name: 'time' }];
  const time = HERMES.call('time', {});
  const either = await acceptor({ tools, schema: { type: 'integer' } });
  expect([either('1'), either(time), either(`${time}\n${time}`), either('a')]).toEqual([
    true,
    true,
    true,
    false,
  ]);
  const none = await acceptor({ tools, toolChoice: 'none', schema: { type: 'integer' } });
  expect([none('1'), none(time)]).toEqual([true, false]);
  const named = await acceptor({ tools, toolChoice: { name: 'time' } });
  const weather = HERMES.call('weather', { zip: '1', days: 1 });
  expect([named(time), named(weather), named(time + time)]).toEqual([true, false, false]);
});

describe.skipIf(!TEMPLATES).each(FAMILIES)('$template', ({ template, think, answer, call }) => {
  test('a required tool allows its calls, after any reasoning, and nothing else', async () => {
    const properties = {
      ...WEATHER.parameters.properties,
      unit: { enum: ['c', 'f'] },
      tags: { type: 'array', items: { type: 'string' } },
    };
    const tools = [{ ...WEATHER, parameters: { ...WEATHER.parameters, properties } }];
    const accepts = await acceptor({ tools, toolChoice: 'required' }, realTemplate(template));
    const args = { zip: 'a "<b>"\nc', days: 2 };
    const replies = [
      call('weather', args),
      call('weather', { ...args, unit: 'c', tags: ['x'] }),
      call('weather', { ...args, unit: 'k' }),
      call('weather', { ...args, days: 'two' }),
      call('weather', { zip: '1' }),
      call('other', args),
      answer('No.'),
    ];
    const accepted = [];
    for (const reply of replies) accepted.push(accepts(think('Hm <é>.') + reply));
    expect(accepted).toEqual([true, true, false, false, false, false, false]);
  });

  test('a schema applies to the answer', async () => {
    const accepts = await acceptor({ schema: { type: 'object' } }, realTemplate(template));
    expect([accepts(think('Hm.') + answer('{"a":1}')), accepts(think('Hm.') + answer('a'))]).toEqual([
      true,
      false,
    ]);
  });
});

const BOUNDED = {
  type: 'object',
  properties: {
    name: { type: 'string', maxLength: 6 },
    age: { type: 'integer', minimum: 0, maximum: 120 },
    tags: { type: 'array', items: { enum: ['é', 'b'] }, maxItems: 3 },
  },
  required: ['name', 'age'],
  additionalProperties: false,
};
const fits = ajv.compile(BOUNDED);

ggufTest('a model with random weights writes what the schema allows', async () => {
  const chat = await chatOn(await loadModel(await converted(checkpoint().files), { threads: 1 }));
  const { choices } = await chat.complete({ messages, schema: BOUNDED, n: 12, temperature: 1, seed: 1 });
  for (const { message, finishReason } of choices)
    expect([finishReason, fits(JSON.parse(message.content))], message.content).toEqual(['stop', true]);
  expect(new Set(choices.map(({ message }) => message.content)).size).toBe(12);
});

test('a model that would only talk calls the required tool, and a bad grammar harms no other request', async () => {
  const chat = await scriptedChat({ replies: [{ say: 'No.' }] });
  const request = {
    messages,
    tools: [{ name: 'f', parameters: BOUNDED }],
    toolChoice: { name: 'f' },
    thinking: false,
  };
  const pending = chat.complete({ ...request, temperature: 1, seed: 2 });
  await expect(chat.model.generate([1], { grammar: 'root ::= (', stopTokens: [256] }).next()).rejects.toThrow(
    /^grammar must be/,
  );
  const [{ message, finishReason }] = (await pending).choices;
  expect([finishReason, message.toolCalls.length, fits(JSON.parse(message.toolCalls[0].arguments))]).toEqual([
    'toolCalls',
    1,
    true,
  ]);
});

test('a control token is not drawn into a string, from which it would be left out', async () => {
  const chat = await scriptedChat({ replies: [{ say: 'No.' }] });
  const [control] = await chat.model.tokenizer.encode('<|im_start|>');
  const schema = { type: 'string', minLength: 12, maxLength: 12 };
  const { choices } = await chat.complete({
    messages,
    schema,
    thinking: false,
    logitBias: { [control]: 1000 },
  });
  expect([...JSON.parse(choices[0].message.content)]).toHaveLength(12);
});

test("an answer may spell a call's opener, or a stop string", async () => {
  const chat = await scriptedChat({ replies: [{ say: 'No.' }] });
  const text = '<tool_call>{"name": "weather"}';
  const [opener] = Buffer.from('"');
  const request = {
    messages,
    tools: [WEATHER],
    schema: { const: text },
    stop: ['}'],
    thinking: false,
    logitBias: { [opener]: 1000 },
  };
  expect((await chat.complete(request)).choices[0].message).toEqual({
    role: 'assistant',
    content: JSON.stringify(text),
  });
});

test('many replies may not each take a copy of a huge grammar', async () => {
  const chat = await scriptedChat({ replies: [{ say: 'No.' }] });
  await expect(chat.complete({ messages, schema: { const: 'a'.repeat(100_000) }, n: 128 })).rejects.toThrow(
    /limit of 64 MiB/,
  );
});
