// What real models write that their templates never would. The grammar allows each, and the parser reads it.
import { expect, test } from 'vitest';
import { compilePattern } from '../../lib/chat/constraint.js';
import { formatOf } from '../../lib/chat/formats/index.js';
import { readValue } from '../../lib/chat/formats/values.js';
import { ReplyParser } from '../../lib/chat/parser.js';
import { Reader } from '../../lib/chat/reader.js';
import { accepts, randomFrom } from '../schema/support/texts.js';
import { scriptedChat, user, WEATHER } from './support/chats.js';
import {
  CALLS,
  describeTemplate,
  FORMAT_NAMES,
  FORMATS,
  type FormatName,
  OWN_TEMPLATES,
} from './support/formats.js';

const tools = [
  {
    name: 'note',
    parameters: {
      properties: { text: { type: 'string' }, mode: { enum: ['eco', 'boost'] } },
      required: ['text'],
    },
  },
];
const MILK = [['note', { text: 'milk' }]];
const XML = CALLS['qwen-xml']('note', { text: 'milk' });

const grammarOf = (name: FormatName, prompt = '', given: object[] = tools) =>
  compilePattern(FORMATS[name].freePattern({ tools: given as never, parallel: true }, prompt), 'tools');

function read(name: FormatName, reply: string, replyPrefix = '') {
  expect(accepts(grammarOf(name, replyPrefix), reply)).toBe(true);
  const parser = new ReplyParser(FORMATS[name], { tools, replyPrefix });
  const said = { text: '', reasoning: '', calls: [] as [string, string][] };
  for (const event of [...[...reply].flatMap((one) => parser.push(one)), ...parser.end()]) {
    if (event.type === 'toolCall') said.calls.push([event.name, '']);
    else if (event.type === 'toolArguments') said.calls[event.index][1] += event.text;
    else said[event.type] += event.text;
  }
  expect(parser.isInCall).toBe(false);
  return { ...said, calls: said.calls.map(([called, json]) => [called, JSON.parse(json)]) };
}

test.each([
  ['no opening tag', XML.replace('<tool_call>\n', '')],
  ['no closing tag', XML.replace('\n</tool_call>', '')],
  ['no </function>', XML.replace('</function>\n', '')],
  ['a last value that is not closed', XML.replace('</parameter>\n', '')],
  ['a value that is closed within its line', XML.replace('milk\n', 'milk')],
])('a call with %s is read', (_, reply) => {
  expect(read('qwen-xml', `A note.\n${reply}`)).toEqual({ text: 'A note.', reasoning: '', calls: MILK });
});

test.each(['<parameter name="a">1</parameter> is the default', '<a>\n  <parameter>1</parameter>\n</a>'])(
  'a value may be %j',
  (text) => {
    expect(read('qwen-xml', CALLS['qwen-xml']('note', { text })).calls).toEqual([['note', { text }]]);
  },
);

test.each([
  ['before the end of the reasoning', `Hm.\n${XML}\n\n</think>`, 'Hm.'],
  ['in reasoning that never ends', `Hm.\n${XML}`, 'Hm.'],
  ['after a mention of its tag', `I use <tool_call> now.\n${XML}`, 'I use <tool_call> now.'],
])('a call %s is made', (_, reply, reasoning) => {
  expect(read('qwen-xml', reply, '<think>\n')).toEqual({ text: '', reasoning, calls: MILK });
});

test('a call that the reasoning goes on from is not made', () => {
  const reasoning = `${XML}\nNo, better not.`;
  expect(read('qwen-xml', `${reasoning}</think>No.`, '<think>\n')).toEqual({
    text: 'No.',
    reasoning,
    calls: [],
  });
});

test.each([
  '<|channel>thought\nHm.<channel|><|channel>thought\n<channel|>Noted.',
  '<|channel>thought\n<|channel>thought\nHm.<channel|>Noted.',
  '<|channel>thought\nHm.<channel|>Noted.<channel|>',
  'Not<|channel>thought\nHm.<channel|>ed.<tool_call|>',
])("Gemma's markers never reach the text, in %j", (reply) => {
  expect(read('gemma4', reply)).toEqual({ text: 'Noted.', reasoning: 'Hm.', calls: [] });
});

test('an answer that gpt-oss addresses is no call', () => {
  expect(read('harmony', '<|channel|>commentary to=assistant<|message|>Noted.')).toMatchObject({
    text: 'Noted.',
    calls: [],
  });
});

test('<think> is text for a model that does not reason', () => {
  const format = formatOf(describeTemplate('{% for m in messages %}{{ m.content }}{% endfor %}'));
  const parser = new ReplyParser(format, { tools: [], replyPrefix: '' });
  expect(parser.push('<think>a</think>b')).toEqual([{ type: 'text', text: '<think>a</think>b' }]);
});

test.each(FORMAT_NAMES)('%s: a call is bound from where it opens, in any order of its keys', (name) => {
  const allows = (called: string, args: Record<string, unknown>) =>
    accepts(grammarOf(name), CALLS[name](called, args));
  expect([allows('note', { mode: 'eco', text: 'a' }), allows('note', { text: 'a', mode: 'boost' })]).toEqual([
    true,
    true,
  ]);
  expect([
    allows('note', { text: 'a', mode: 'turbo' }),
    allows('note', { mode: 'eco' }),
    allows('note', { text: 'a', size: 1 }),
  ]).toEqual([false, false, false]);
  // Nothing marks Llama's calls, so JSON that names no tool is an answer.
  expect(allows('other', { text: 'a' })).toBe(name === 'llama3');
  expect(accepts(grammarOf(name), 'Only <b>text</b>.')).toBe(true);
});

test('of many keys, the required ones must all come', () => {
  const keys = [...'abcdefghi'];
  const properties = Object.fromEntries(keys.map((key) => [key, { type: 'integer' }]));
  const allows = (required: string, written: string) =>
    accepts(
      grammarOf('hermes', '', [{ name: 'f', parameters: { properties, required: [...required] } }]),
      CALLS.hermes('f', Object.fromEntries([...written].map((key) => [key, 1]))),
    );
  expect([
    allows('ab', 'ihba'),
    allows('ab', 'iha'),
    allows('abcdefg', 'abicdhefg'),
    allows('abcdefg', 'abcdefhi'),
  ]).toEqual([true, false, true, false]);
});

test('whatever is written, a value that ends is JSON', () => {
  const parts = [...'{}[](),:="\'\\ \n1a<', 'True', '\\u00e9', '\\u', '<|"|>'];
  let ended = 0;
  for (let seed = 0; seed < 3000; seed++) {
    const random = randomFrom(seed);
    const text =
      '{(['[seed % 3] + Array.from({ length: 14 }, () => parts[Math.floor(random() * parts.length)]).join('');
    let json = '';
    const input = Object.assign(new Reader(), { ahead: text, ended: true });
    if (!readValue(input, (piece) => (json += piece), '<|"|>').next().value) continue;
    ended++;
    expect(() => JSON.parse(json), `${text} gave ${json}`).not.toThrow();
  }
  expect(ended).toBeGreaterThan(1000);
});

test('a control token ends the reply if it is a stop string', async () => {
  const chat = await scriptedChat({ replies: [{ say: 'Dry.<|im_start|>user' }] });
  const { choices } = await chat.complete({ messages: [user('Hi')], stop: ['<|im_start|>'] });
  expect(choices).toEqual([
    { message: { role: 'assistant', content: 'Dry.' }, finishReason: 'stop', stop: '<|im_start|>' },
  ]);
});

test("under 'auto', a model that would break its tool's schema cannot", async () => {
  const chat = await scriptedChat({
    template: OWN_TEMPLATES.hermes,
    replies: [{ say: CALLS.hermes('weather', { zip: '1', days: true }) }],
  });
  const logitBias = Object.fromEntries([...'7}'].map((one) => [one.charCodeAt(0), one === '}' ? 2 : 1]));
  const { choices } = await chat.complete({
    messages: [user('Hi')],
    tools: [WEATHER],
    logitBias,
    parallelToolCalls: false,
    maxTokens: 200,
  });
  expect(JSON.parse(choices[0].message.toolCalls[0].arguments)).toEqual({ zip: '1', days: 7 });
});
