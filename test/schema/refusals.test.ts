import { expect, test } from 'vitest';
import { z } from 'zod';
import { compilePattern } from '../../lib/chat/constraint.js';
import { accepts, grammarOf } from './support/texts.js';

const list = <Item>(length: number, item: (index: number) => Item) =>
  Array.from({ length }, (_, index) => item(index));
const keyed = (length: number, item: (index: number) => unknown) =>
  Object.fromEntries(list(length, (index) => [`k${index}`, item(index)]));
const chain = (length: number, link: (next: object) => object) => ({
  $defs: { ...keyed(length, (index) => link({ $ref: `#/$defs/k${index + 1}` })), [`k${length}`]: {} },
  $ref: '#/$defs/k0',
});
const holding = (a: unknown) => ({ type: 'object', properties: { a }, required: ['a'] });
const asTool = (json: unknown) => compilePattern({ json, path: 'tools', isGuidance: true }, 'tools');

test.each([
  [{ type: 'array', contains: { type: 'null' } }, 'contains', '[]'],
  [{ type: 'array', items: { type: 'object' }, uniqueItems: true }, 'uniqueItems', '[{},{}]'],
  [{ type: 'object', unevaluatedProperties: false }, 'unevaluatedProperties', '{}'],
  [{ type: 'integer', multipleOf: 12345 }, 'multipleOf', '1'],
  [{ type: 'number', multipleOf: 0.01 }, 'multipleOf', '81.46'],
  [{ type: 'integer', multipleOf: 0.4 }, 'multipleOf', '2'],
  [{ enum: [0.3], multipleOf: 0.1 }, 'multipleOf', '0.3'],
  [{ type: 'string', pattern: '(a)\\1' }, 'pattern', '"b"'],
  [{ type: 'string', pattern: '(?<=a)b' }, 'pattern', '"b"'],
  [{ type: 'string', pattern: '\\Aa' }, 'pattern', '"b"'],
  [{ type: 'string', pattern: 'a\\Z' }, 'pattern', '"b"'],
  [{ type: 'string', pattern: '(a\\z|c)' }, 'pattern', '"b"'],
  [z.toJSONSchema(z.jwt()), 'format', '"b"'],
  [z.toJSONSchema(z.creditCard()), 'format', '"4111111111111111"'],
  [{ type: 'string', format: 'ipv4network' }, 'format', '"b"'],
  [{ type: 'string', format: 'file-path' }, 'format', '"b"'],
  [{ type: 'string', pattern: '(' }, 'pattern', '"b"'],
  [{ type: 'string', pattern: 'a.{30}$' }, 'pattern', '"b"'],
  [{ type: 'string', pattern: '((){99999}){99999}' }, 'pattern', '"b"'],
  [{ type: 'object', patternProperties: { '(a)\\1': {} } }, 'patternProperties', '{"b":1}'],
  [{ type: 'string', minLength: 1e12 }, 'minLength', '""'],
  [{ $ref: 'other.json' }, '$ref', '1'],
  [{ type: 'object', dependentRequired: keyed(12, (index) => [`j${index}`]) }, 'dependentRequired', '{}'],
])('%j is refused by name, and only guides a tool', (schema, keyword, text) => {
  expect(() => grammarOf(holding(schema))).toThrow(`schema.properties.a.${keyword}`);
  expect(() => grammarOf(holding(schema))).toThrow('cannot be enforced');
  expect([accepts(asTool(holding(schema)), `{"a":${text}}`), accepts(asTool(holding(schema)), '{}')]).toEqual(
    [true, false],
  );
});

test('branches that cannot be kept apart are refused, and only guide a tool', () => {
  const schema = holding({ oneOf: [{ type: 'string' }, { type: 'string' }] });
  expect(() => grammarOf(schema)).toThrow(/nothing fits schema.properties.a.oneOf/);
  expect(accepts(asTool(schema), '{"a":""}')).toBe(true);
});

test.each([
  ['an unknown type', { type: 'str' }, /^schema.type must be one of/],
  ['a reference to nothing', { $ref: '#/$defs/Missing' }, /^schema.\$ref must be a reference/],
  ['a step of a cent', { multipleOf: 0.01 }, /0.01 is not exact in binary.*whole units/],
  ['a token', z.toJSONSchema(z.jwt()), /the format jwt holds encoded JSON/],
  ['crossed bounds', holding({ type: 'integer', minimum: 1.2, maximum: 1.8 }), /nothing fits.*a.minimum/],
  ['a pattern too long for its length', { type: 'string', pattern: '^abc', maxLength: 2 }, /nothing fits/],
  [
    'a set with too few values',
    { type: 'array', items: { type: 'boolean' }, uniqueItems: true, minItems: 3 },
    /nothing fits/,
  ],
  ['a value with no end', holding({ $ref: '#' }), /nothing fits/],
  ['a schema that is only itself', { $ref: '#' }, /^schema refers to itself/],
  ['a long chain of references', chain(5000, (next) => next), /limit of 200 deep/],
  ['much text', { description: 'a'.repeat(8_000_001) }, /limit of 8000000 characters/],
  ['a huge constant', { const: 'a'.repeat(1_000_000) }, /limit of 1000000 edges/],
])('%s is a RangeError', (_, schema, message) => {
  expect(() => grammarOf(schema)).toThrow(
    expect.objectContaining({ name: 'RangeError', message: expect.stringMatching(message) }),
  );
});

// Work is counted, so quadratic work would be refused.
test.each([
  ['an enum', { enum: list(20_000, (index) => `${index} item`) }, '"19999 item"'],
  ['a oneOf of constants', { oneOf: list(10_000, (index) => ({ const: index })) }, '9999'],
  ['a tagged union', { oneOf: list(3000, (index) => holding({ const: index })) }, '{"a":2999}'],
  ['optional properties', { properties: keyed(5000, () => ({ type: 'string' })) }, '{"k7":"","k4999":""}'],
  ['a chain of objects', chain(5000, (next) => ({ properties: { a: next } })), '{"a":{"a":{}}}'],
  ['a definition that doubles', chain(50, (next) => ({ allOf: [next, next] })), '1'],
])('%s may be large', (_, schema, text) => {
  expect(accepts(grammarOf(schema), text)).toBe(true);
});

test('an ambiguous schema does not multiply the stacks', () => {
  const branch = (key: string) => ({ type: 'object', properties: { a: { $ref: '#' }, [key]: {} } });
  const text = `${'{"a":'.repeat(300)}{}${',"c":1}'.repeat(300)}`;
  expect(accepts(grammarOf({ anyOf: [branch('b'), branch('c')] }), text)).toBe(true);
});
