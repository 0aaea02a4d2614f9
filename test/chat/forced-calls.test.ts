// Each format's grammar against its own parser.
import { expect, test } from 'vitest';
import { validatorFor } from '../../bench/schemas/validator.js';
import { compilePattern } from '../../lib/chat/constraint.js';
import { ReplyParser } from '../../lib/chat/parser.js';
import { canonicalReply } from '../../lib/chat/token-cache.js';
import type { Tool } from '../../lib/chat/types.js';
import { accepts, draw, randomFrom } from '../schema/support/texts.js';
import { CALLS, FORMATS, FORMAT_NAMES as NAMES, type FormatName as Name } from './support/formats.js';

const callOf = (name: Name, args: Record<string, unknown>) => CALLS[name]('f', args);
const grammarFor = (name: Name, tools: Tool[]) =>
  compilePattern(FORMATS[name].pattern({ tools, answer: undefined, parallel: false }, ''), 'tools');

function parsed(name: Name, tools: Tool[], reply: string, answersInJson = false): string {
  const parser = new ReplyParser(FORMATS[name], { tools, replyPrefix: '', answersInJson });
  return [...[...reply].flatMap((character) => parser.push(character)), ...parser.end()]
    .map((event) => ('text' in event ? event.text : ''))
    .join('');
}

const parameters = {
  type: 'object',
  properties: {
    zip: { type: 'string', pattern: '^[a-c"\\n]+$', maxLength: 4 },
    note: { type: ['string', 'null'], maxLength: 20 },
    on: { type: 'boolean' },
    days: { $ref: '#/$defs/days' },
    map: {
      type: 'object',
      properties: { 'a:b': { enum: ['x', 1] } },
      additionalProperties: { type: 'null' },
    },
  },
  required: ['zip', 'on'],
  $defs: { days: { type: 'array', items: { type: 'integer', minimum: 1, maximum: 3 }, uniqueItems: true } },
};
const tools = [{ name: 'f', parameters }];

test.each(NAMES)('%s: a forced call is parsed as arguments that fit', (name) => {
  const [grammar, wrongIn] = [grammarFor(name, tools), validatorFor(parameters)];
  // Random reasoning would never end.
  const start = name === 'harmony' ? ' to=' : '';
  const replies = Array.from(
    { length: 150 },
    (_, seed) => draw(grammar, randomFrom(seed), 1000, start) ?? [],
  ).flat();
  expect(replies.length).toBeGreaterThan(50);
  for (const reply of replies) expect(wrongIn(parsed(name, tools, reply)), reply).toBeUndefined();
});

test.each(NAMES)('%s: ordinary arguments are allowed, and come back as they were', (name) => {
  const args = { zip: 'a"\n', note: '<|end|></tool_call>', on: true, days: [3, 1], map: { key: null } };
  expect(accepts(grammarFor(name, tools), callOf(name, args))).toBe(true);
  expect(JSON.parse(parsed(name, tools, callOf(name, args)))).toEqual(args);
  expect(accepts(grammarFor(name, tools), callOf(name, { ...args, zip: 'd' }))).toBe(false);
});

test.each(NAMES)('%s: keywords beside the parameters hold too', (name) => {
  const properties = { a: { type: 'string' }, b: { type: 'string' } };
  const oneOf = [{ required: ['a'] }, { required: ['b'] }];
  const grammar = grammarFor(name, [{ name: 'f', parameters: { properties, oneOf } }]);
  const calls = [{ a: 'x' }, { b: 'x' }, {}, { a: 'x', b: 'x' }];
  expect(calls.map((args) => accepts(grammar, callOf(name, args)))).toEqual([true, true, false, false]);
});

test("a model may keep its template's habits", () => {
  expect(accepts(grammarFor('gemma4', tools), callOf('gemma4', { days: [], on: true, zip: 'a' }))).toBe(true);
  expect(accepts(grammarFor('qwen-xml', tools), callOf('qwen-xml', { zip: 'a', on: 'True' }))).toBe(true);
});

test('a string without escapes cannot hold what would end it', () => {
  const call = (name: Name, note: string) =>
    accepts(grammarFor(name, tools), callOf(name, { zip: 'a', note, on: true }));
  expect([call('gemma4', '<|"|>'), call('qwen-xml', 'a\n</parameter>')]).toEqual([false, false]);
});

test("harmony's answer may spell the end of a message", () => {
  expect(parsed('harmony', [], '<|channel|>final<|message|>"<|end|>"', true)).toBe('"<|end|>"');
});

test.each(NAMES)('%s: a call that is nested 12,000 deep overflows no stack', (name) => {
  const reply = callOf(name, { days: 7 }).replace('7', '['.repeat(12_000) + ']'.repeat(12_000));
  expect(canonicalReply(reply, FORMATS[name], tools)).toContain('[[[[');
});

test("a long chain of references in a tool's schema overflows no stack", () => {
  const $defs = Object.fromEntries(
    Array.from({ length: 20_000 }, (_, at) => [at, { anyOf: [{ $ref: `#/$defs/${at + 1}` }] }]),
  );
  const chained = [{ name: 'f', parameters: { properties: { a: { $ref: '#/$defs/0' } }, $defs } }];
  expect(parsed('qwen-xml', chained, callOf('qwen-xml', { a: 1 }))).toBe('{"a":1}');
});
