import { Ajv } from 'ajv';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import type { ChatRequest } from '../../lib/chat/index.js';
import { loadModel } from '../../lib/gguf/index.js';
import { loadXGrammar, parseGrammar } from '../../lib/model/xgrammar.js';
import { test as ggufTest } from '../gguf/support/engine.js';
import { checkpoint, converted } from '../hub/support/checkpoint.js';
import { chatOn, prompterFor, scriptedChat, user, WEATHER } from './support/chats.js';
import { FAMILIES, HERMES, realTemplate, TEMPLATES } from './support/templates.js';

const messages = [user('Hi')];
const ajv = new Ajv();
const library = loadXGrammar();
const { GrammarCompiler, GrammarMatcher, TokenizerInfo } = library;

async function acceptor(request: Partial<ChatRequest>, template?: string) {
  const { build } = await prompterFor(template);
  const compiler = await GrammarCompiler.createGrammarCompiler(await TokenizerInfo.createTokenizerInfo([]));
  const grammar = await compiler.compileGrammar(
    await parseGrammar(library, (await build({ messages, ...request })).grammar),
  );
  return async (text: string) => {
    const matcher = await GrammarMatcher.createGrammarMatcher(grammar, undefined, true);
    return matcher._acceptString(text) && matcher.isTerminated();
  };
}

test.each([
  [{ type: 'object' }, ['{"a": [1, {"b": null}]}', '{}'], ['[]', '{"a"}', `{${' '.repeat(30)}}`]],
  [{ type: 'object', description: 'Any', required: ['a'] }, ['{"a":1}'], ['{}']],
  [{ type: 'array', minItems: 1 }, ['[1,"a"]'], ['[]']],
  [{ type: 'integer', minimum: 3, maximum: Number.MAX_SAFE_INTEGER }, ['3', '12345678901'], ['2', '3.5']],
  [{ type: 'string', minLength: 1 }, ['"a\\nb"', '"é😀"'], ['""', '"a\tb"']],
  [{ type: 'string', pattern: '^a.[^-]\\S$' }, ['"abcd"'], ['"a"cd"', '"ab"d"', '"abc\\"', '"ab-d"']],
  [{ type: 'string', nullable: true }, ['null', '"a"'], ['1']],
  [{ enum: ['a"\\', 'é', 'root'] }, ['"a\\"\\\\"', '"é"', '"root"'], ['"b"']],
  [{ type: 'object', properties: { next: { $ref: '#' } } }, ['{"next":{"next":{}}}'], ['{"next":1}']],
])('the schema %j', async (schema, good, bad) => {
  const accepts = await acceptor({ schema });
  for (const text of good) expect([text, await accepts(text)]).toEqual([text, true]);
  for (const text of bad) expect([text, await accepts(text)]).toEqual([text, false]);
});

test.each([
  [
    { properties: { a: { type: 'array', uniqueItems: true } } },
    /^schema.properties.a.uniqueItems cannot be enforced/,
  ],
  [{ allOf: [{ type: 'integer' }, { minimum: 1 }] }, /^schema.allOf cannot/],
  [{ type: 'str' }, /^schema.type must be one of/],
  [{ $ref: '#/$defs/Missing' }, /^schema cannot be compiled/],
  [{ type: 'integer', minimum: 2, maximum: 1 }, /^schema has bounds that no number meets/],
])('the schema %j is refused, and the next is not', async (schema, message) => {
  const { build } = await prompterFor();
  await expect(build({ messages, schema })).rejects.toThrow(message);
  expect((await build({ messages, schema: { type: 'null' } })).grammar).toContain('"null"');
});

test('numbers stay within their bounds, and reach them', async () => {
  const bound = fc.option(
    fc.oneof(
      fc.integer({ min: -1300, max: 1300 }),
      fc.integer({ min: -300, max: 300 }).map((n) => n / 100),
    ),
    { nil: undefined },
  );
  const keys = fc.constantFrom(['minimum', 'maximum'], ['exclusiveMinimum', 'exclusiveMaximum']);
  const property = fc.asyncProperty(
    fc.constantFrom('integer', 'number'),
    keys,
    bound,
    bound,
    async (type, [from, to], low, high) => {
      fc.pre(!(low + 2 > high));
      const schema = { type, [from]: low, [to]: high };
      const [accepts, isValid] = [await acceptor({ schema }), ajv.compile(schema)];
      const near = [low ?? -99, high ?? 99, 0].flatMap((centre) =>
        [0, 0.01, 0.5, 1, 9].flatMap((step) => [centre - step, centre + step]),
      );
      for (const value of near.flatMap((x) => [Number(x.toFixed(2)), Math.round(x)]))
        expect([value, await accepts(String(value))]).toEqual([value, isValid(value)]);
    },
  );
  await fc.assert(property, {
    numRuns: 20,
    examples: [
      ['integer', ['minimum', 'maximum'], 0, 120],
      ['number', ['minimum', 'maximum'], 0, 1000],
    ],
  });
});

test('an enum allows no mixture of its values', async () => {
  const word = fc.string({ unit: fc.constantFrom(...'ab)'), minLength: 1, maxLength: 4 });
  const property = fc.asyncProperty(
    fc.array(word, { minLength: 2, maxLength: 12, size: 'max' }),
    async (words) => {
      const accepts = await acceptor({ schema: { enum: words } });
      const mixtures = words.flatMap((a) =>
        words.flatMap((b) => [1, 2, 3].map((at) => a.slice(0, at) + b.slice(at))),
      );
      for (const text of new Set(mixtures))
        expect([text, await accepts(`"${text}"`)]).toEqual([text, words.includes(text)]);
    },
  );
  await fc.assert(property, { numRuns: 30 });
});

test('a schema leaves tools open, and a named tool is the only one', async () => {
  const tools = [WEATHER, { name: 'time' }];
  const time = HERMES.call('time', {});
  const either = await acceptor({ tools, schema: { type: 'integer' } });
  expect([
    await either('1'),
    await either(time),
    await either(`${time}\n${time}`),
    await either('a'),
  ]).toEqual([true, true, true, false]);
  const none = await acceptor({ tools, toolChoice: 'none', schema: { type: 'integer' } });
  expect([await none('1'), await none(time)]).toEqual([true, false]);
  const named = await acceptor({ tools, toolChoice: { name: 'time' } });
  const weather = HERMES.call('weather', { zip: '1', days: 1 });
  expect([await named(time), await named(weather), await named(time + time)]).toEqual([true, false, false]);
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
    for (const reply of replies) accepted.push(await accepts(think('Hm <é>.') + reply));
    expect(accepted).toEqual([true, true, false, false, false, false, false]);
  });

  test('a schema applies to the answer', async () => {
    const accepts = await acceptor({ schema: { type: 'object' } }, realTemplate(template));
    expect([
      await accepts(think('Hm.') + answer('{"a":1}')),
      await accepts(think('Hm.') + answer('a')),
    ]).toEqual([true, false]);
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
