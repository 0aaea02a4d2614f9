import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { type ParserOptions, ReplyParser } from '../../lib/chat/parser.js';
import { WEATHER } from './support/chats.js';
import { CALLS, FORMAT_NAMES, FORMATS } from './support/formats.js';

function parseIn(pieces: string[], format: string, options: Partial<ParserOptions>) {
  const parser = new ReplyParser(FORMATS[format], { tools: [WEATHER], replyPrefix: '', ...options });
  const reply = { text: '', reasoning: '', calls: [] as [string, string][] };
  for (const event of [...pieces.flatMap((piece) => parser.push(piece)), ...parser.end()]) {
    if (event.type === 'toolCall') reply.calls.push([event.name, '']);
    else if (event.type === 'toolArguments') reply.calls[event.index][1] += event.text;
    else reply[event.type] += event.text;
  }
  return reply;
}

/** Checks too that it makes no difference where the text is cut. */
function parse(format: string, text: string, options: Partial<ParserOptions> = {}) {
  const whole = parseIn([text], format, options);
  expect(parseIn([...text], format, options)).toEqual(whole);
  const characters = [...text];
  for (let at = 1; at < characters.length; at += characters.length < 150 ? 1 : 7) {
    const halves = [characters.slice(0, at), characters.slice(at)].map((half) => half.join(''));
    expect(parseIn(halves, format, options)).toEqual(whole);
  }
  return whole;
}

const callsOf = ({ calls }: ReturnType<typeof parse>) =>
  calls.map(([name, json]) => [name, JSON.parse(json)]);

describe.each(FORMAT_NAMES)('%s', (format) => {
  const call = CALLS[format];
  const answer = (text: string) => (format === 'harmony' ? `<|channel|>final<|message|>${text}` : text);

  test('any arguments come back as they were written', () => {
    const text = fc.string({ unit: fc.constantFrom(...'a1 \n\t"\\{}[]<>,:é😀') });
    const list = fc.array(
      fc.record({ on: fc.boolean(), size: fc.integer(), note: text, none: fc.constant(null) }),
    );
    fc.assert(
      fc.property(fc.record({ zip: text, days: fc.integer(), list }), (args) => {
        const reply = parse(format, call('weather', args));
        expect([reply.text, callsOf(reply)]).toEqual(['', [['weather', args]]]);
      }),
      { numRuns: 50, seed: 26 },
    );
  });

  test('a call without arguments has an empty object', () => {
    expect(parse(format, call('weather', {})).calls).toEqual([['weather', '{}']]);
  });

  test('a long argument streams, and one that is cut short is not made whole', () => {
    const [start] = call('weather', { zip: 'abcdef' }).split('def');
    const parser = new ReplyParser(FORMATS[format], { tools: [WEATHER], replyPrefix: '' });
    expect(parser.push(start).at(-1)).toMatchObject({ type: 'toolArguments', text: '{"zip":"abc' });
    expect(parser.end()).toEqual([]);
  });

  test.each(['a < b, <tool> ', '{"name": "Ada", "age": 36}', '  {x}\n'])('%j is only text', (text) => {
    expect(parse(format, answer(text))).toEqual({ text, reasoning: '', calls: [] });
  });
});

test.each([
  [
    'harmony',
    '',
    '<|channel|>analysis<|message|>Six and one.<|end|><|start|>assistant<|channel|>final<|message|>Seven.',
  ],
  ['hermes', '', '<think>\nSix and one.\n</think>\n\nSeven.'],
  ['qwen-xml', '<think>', 'Six and one.\n</think>\n\nSeven.'],
  ['gemma4', '', '<|channel>thought\nSix and one.\n<channel|>Seven.'],
  ['list', '', '[THINK]Six and one.[/THINK]Seven.'],
])('%s keeps the reasoning apart', (format, replyPrefix, text) => {
  expect(parse(format, text, { replyPrefix, stop: ['one'] })).toEqual({
    text: 'Seven.',
    reasoning: 'Six and one.',
    calls: [],
  });
});

test.each([
  [{ type: 'string' }, '007', '007'],
  [{ type: 'string' }, '{"a": true}\n', '{"a": true}\n'],
  [{ type: 'boolean' }, 'True', true],
  [{ type: 'integer' }, 'many', 'many'],
  [{ type: ['string', 'null'] }, 'None', null],
  [{ anyOf: [{ type: 'string' }, { type: 'null' }] }, '12', '12'],
  [{ enum: ['1', '2'] }, '1', '1'],
  [{ $ref: '#/$defs/Code' }, '12', '12'],
  [{ type: 'array' }, '[1, "a"]', [1, 'a']],
  [{}, '1.5', 1.5],
])('qwen-xml types by the schema %j', (x, written, value) => {
  const tools = [{ name: 'f', parameters: { properties: { x }, $defs: { Code: { type: 'string' } } } }];
  const text = `<tool_call>\n<function=f>\n<parameter=x>\n${written}\n</parameter>\n</function>\n</tool_call>`;
  expect(callsOf(parse('qwen-xml', text, { tools }))).toEqual([['f', { x: value }]]);
});

test.each([
  '{"arguments": {"a": "x\\ny"}, "name": "f"}',
  '{"name": "f", "arguments": "{\\"a\\": \\"x\\\\ny\\"}"}',
  '{"name": "f", "arguments": {"a": "x\ny"}}',
])('hermes takes %j', (json) => {
  expect(callsOf(parse('hermes', `<tool_call>${json}</tool_call>`))).toEqual([['f', { a: 'x\ny' }]]);
});

test('text and calls follow each other, and what is no call stays text', () => {
  const call = (name: string) => `<tool_call>\n{"name": "${name}"}\n</tool_call>`;
  const text = `Let me see.\n\n${call('f')}\n${call('g')}\n`;
  expect(parse('hermes', text)).toMatchObject({
    text: 'Let me see.',
    calls: [
      ['f', '{}'],
      ['g', '{}'],
    ],
  });
  expect(parse('hermes', text, { parallelToolCalls: false }).calls).toEqual([['f', '{}']]);
  expect(parse('hermes', text, { tools: [] }).text).toBe(text);
  expect(parse('hermes', 'Write <tool_call> {so}</tool_call>').text).toBe(
    'Write <tool_call> {so}</tool_call>',
  );
});

test('the earliest stop string ends the text, and a near miss does not', () => {
  expect(parse('hermes', 'a EN b \n\nEND c. d', { stop: ['.', '\nEND'] }).text).toBe('a EN b \n');
  expect(parse('hermes', 'a EN', { stop: ['END'] }).text).toBe('a EN');
});
