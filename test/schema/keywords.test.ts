// Each keyword in both directions: ordinary values are allowed, and wrong ones are not.
import { expect, test } from 'vitest';
import { z } from 'zod';
import { validatorFor } from '../../bench/schemas/validator.js';
import { FORMATS } from '../../lib/schema/formats.js';
import { accepts, draw, grammarOf, randomFrom } from './support/texts.js';

const zod = (type: z.ZodType) => z.toJSONSchema(type);
const string = (more: object) => ({ type: 'string', ...more });
const object = (properties: object, more = {}) => ({ type: 'object', properties, ...more });
const set = (items: object, more = {}) => ({ type: 'array', items, uniqueItems: true, ...more });
const [INTEGER, NULL, STRING] = [{ type: 'integer' }, { type: 'null' }, { type: 'string' }];
const quoted = (...texts: string[]) => texts.map((text) => JSON.stringify(text));

function checkDraws(schema: object, count: number): void {
  const [grammar, wrongIn] = [grammarOf(schema), validatorFor(schema)];
  const texts = Array.from({ length: count }, (_, seed) => draw(grammar, randomFrom(seed)) ?? []).flat();
  expect(texts.length).toBeGreaterThan(count / 2);
  for (const text of texts) expect(wrongIn(text), text).toBeUndefined();
}

test.each([
  // Strings.
  [string({ minLength: 1 }), ['"a\\nb"', '"é😀"', '"\\u00e9\\/"'], ['""', '"a\tb"', '"\\ud83d"', '"\\x"']],
  [string({ maxLength: 2 }), ['"😀😀"', '"\\ud83d\\ude00\\""'], ['"abc"']],
  [string({ minLength: 200, maxLength: 1e9 }), quoted('a'.repeat(200)), quoted('a'.repeat(199))],
  [
    string({ pattern: '^a.[^-]\\S$' }),
    quoted('abcd', 'a"\\d'),
    ['"a"cd"', ...quoted('ab-d', 'a\ncd', 'abc\u00a0')],
  ],
  [string({ pattern: 'b+1', maxLength: 20 }), quoted('abb1d', 'b1'), quoted('b 1')],
  [string({ pattern: '^\\p{Lu}\\w\\b.$' }), quoted('Éa-'), quoted('éa-', 'Éab')],
  [string({ pattern: '^a\\-.$' }), quoted('a-é'), quoted('a-😀')],
  [string({ pattern: '^(abc)+$', minLength: 4, maxLength: 8 }), quoted('abcabc'), quoted('abc', 'abcabcabc')],
  [string({ pattern: '^[^]{2,100000}$' }), quoted('ab'), quoted('a')],
  [string({ pattern: '^(?=.*\\d)(?=.*[A-Z])(?!.*aa).{4,}$' }), quoted('a1Bc'), quoted('a1bc', 'aa1B', '1B')],
  // pydantic's Decimal, and one with 5 digits and 2 places.
  [string({ pattern: '^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$' }), quoted('-1.50', '.5'), quoted('', '-.', '1e3')],
  [
    string({ pattern: '^(?!^[-+.]*$)[+-]?0*(?:\\d{0,3}|(?=[\\d.]{1,6}0*$)\\d{0,3}\\.\\d{0,2}0*$)' }),
    quoted('123.45'),
    quoted('+'),
  ],
  [zod(z.email()), quoted("o'neil+a@mail.example.org"), quoted('a@b', 'a..b@c.de')],
  [
    zod(z.uuid()),
    quoted('123e4567-e89b-42d3-a456-426614174000'),
    quoted('123e4567-e89b-92d3-a456-426614174000'),
  ],
  [zod(z.iso.datetime()), quoted('2024-02-29T23:59:59.123Z'), quoted('2023-02-29T00:00:00Z')],
  [zod(z.iso.duration()), quoted('P1Y2DT3H', 'P2W'), quoted('P', 'P1DT')],
  [zod(z.hostname()), quoted('a-b.example.com'), quoted('a-.com', 'a'.repeat(64), 'a.'.repeat(130))],
  [zod(z.emoji()), quoted('😀'), quoted('a', '1')],
  [zod(z.string().startsWith('a').endsWith('b').includes('1')), quoted('a1b'), quoted('ab')],
  [
    string({ format: 'uri', minLength: 1, maxLength: 2083 }),
    quoted(
      'https://a@example.com:8080/b/%20?c=d#e',
      'mailto:a@b.c',
      'file:///a',
      's3://my_bucket/a',
      'http://[::1]/',
    ),
    quoted('example.com', 'http://a b', 'http://a:99999'),
  ],
  [string({ pattern: '^\\\\A\\-$' }), quoted('\\A-'), quoted('A-')],
  [zod(z.base64url()), quoted('YQ', '-_-_'), quoted('YQ==', 'Y')],
  [string({ format: 'base64url' }), quoted('YQ==', '-_8='), quoted('YQ', 'YR==', '+/+/')],
  [string({ format: 'color' }), quoted('#0aF', '#00aaff', 'rgb(0, 9, 255)', 'red'), quoted('#12', 'reddish')],
  [string({ format: 'fraction' }), quoted('-1/3', '2', '0.5'), quoted('1/0', 'half')],
  [string({ format: 'name-email' }), quoted('A B <a@b.org>', 'a@b.org'), quoted('A B', 'A <a>')],
  [
    string({ format: 'email' }),
    quoted(`a@${'b'.repeat(63)}.org`, 'a@b--c.org'),
    quoted(`a@${'b'.repeat(64)}.org`, `a@${'b.'.repeat(130)}org`, 'a@bb--c.org'),
  ],
  [string({ format: 'password' }), quoted('any'), ['1']],
  [string({ format: 'colour' }), quoted('any'), ['1']],
  // Numbers.
  [{ type: 'number' }, ['0', '-0.5', '6.02e23', '1E-05', '1e+21'], ['01', '1.', '.5', '1e999', '+1']],
  [
    { ...INTEGER, minimum: 3, maximum: 2 ** 53 - 1 },
    ['3', '9007199254740991'],
    ['2', '3.5', '9007199254740992'],
  ],
  [
    { type: 'number', exclusiveMinimum: 0, exclusiveMaximum: 1 },
    ['1e-9', '0.999'],
    ['0.0', '1e-400', '0.99999999999999999'],
  ],
  [
    { $schema: 'http://json-schema.org/draft-04/schema#', ...INTEGER, minimum: 1, exclusiveMinimum: true },
    ['2'],
    ['1'],
  ],
  [{ ...INTEGER, multipleOf: 15, minimum: -30 }, ['-30', '0', '1005'], ['-45', '10']],
  [{ type: 'number', multipleOf: 0.25, maximum: 100, minimum: 0 }, ['19.75', '5', '0.50'], ['0.1']],
  [{ type: 'number', multipleOf: 0.375 }, ['-1.125', '3'], ['1']],
  [{ type: 'number', multipleOf: 1 }, [`1${'0'.repeat(20)}`], ['9'.repeat(21)]],
  [string({ multipleOf: 0.01 }), quoted('a'), ['1']],
  [{ ...INTEGER, allOf: [{ multipleOf: 0.5 }, { multipleOf: 3000 }] }, ['6000'], ['6001', '1000']],
  [{ ...INTEGER, format: 'int32' }, ['2147483647'], ['2147483648']],
  // Constants.
  [
    { enum: ['a"\\', 'é', 1.5, null, { a: [1] }] },
    ['"a\\"\\\\"', '"é"', '1.5', 'null', '{"a": [1]}'],
    ['"b"', '{"a":[]}'],
  ],
  [{ ...INTEGER, enum: [1, 5, 5.5, 'a'], minimum: 4 }, ['5'], ['1', '5.5', '"a"']],
  [string({ nullable: true }), ['null', '"a"'], ['1']],
  // Arrays.
  [{ type: 'array', minItems: 1, maxItems: 2 }, ['[1,"a"]', '[ [] ]'], ['[]', '[1,2,3]', '[1,]']],
  [zod(z.tuple([z.null(), z.string().optional()])), ['[null]', '[null, "a"]'], ['[]', '[null,"a",1]']],
  [{ type: 'array', items: [NULL], additionalItems: INTEGER }, ['[null,1,2]'], ['[1]', '[null,null]']],
  [set(STRING), ['["a", "ab", ""]'], ['["a","b","a"]', '["é","\\u00e9"]', '["/","\\/"]']],
  [set({ type: 'number' }), ['[1,10,1.5,-1]'], ['[1,1]', '[1,1.0]', '[0,-0]', '[10,1e1]']],
  [set({ enum: ['a', 'ab', 'b'] }, { minItems: 2 }), ['["b","ab","a"]'], ['["a"]', '["a","a"]']],
  [set({ ...INTEGER, minimum: 9, maximum: 11 }, { minItems: 3 }), ['[11,9,10]'], ['[9,10,10]']],
  [{ type: 'array', items: set({ type: 'boolean' }) }, ['[[true],[true,false]]'], ['[[true,true]]']],
  // Objects.
  [{ type: 'object' }, ['{"a": [1, {"b": null}]}', '{}'], ['[]', '{"a"}', `{${' '.repeat(30)}}`]],
  [{ type: 'object', required: ['a'] }, ['{"a":1}', '{"a":1,"b":2}'], ['{}']],
  [
    object({ a: NULL, b: NULL, c: NULL }, { required: ['b'] }),
    ['{"b":null}', '{\n  "a": null,\n  "b": null\n}'],
    ['{"a":null}', '{"b":null,}'],
  ],
  [
    zod(z.object({ 'a\\b': z.null(), 'c"d': z.null() })),
    ['{"a\\\\b":null,"c\\"d":null}'],
    ['{"a\\b":null,"c"d":null}'],
  ],
  [
    object({ é: NULL }, { additionalProperties: INTEGER }),
    ['{"é":null,"éa":1}'],
    ['{"é":null,"é":1}', '{"\\u00e9":1}'],
  ],
  [
    zod(z.record(z.string().regex(/^x/).max(3), z.number())),
    ['{"xa":1,"x":2}'],
    ['{"a":1}', '{"xabc":1}', '{"x":"1"}'],
  ],
  [
    zod(z.record(z.enum(['a', 'b']), z.null())),
    ['{"a":null,"b":null}'],
    ['{"a":null}', '{"a":null,"b":null,"c":null}'],
  ],
  [zod(z.partialRecord(z.enum(['a', 'b']), z.null())), ['{"b":null}', '{}'], ['{"c":null}']],
  [
    object({ ab: INTEGER }, { patternProperties: { '^a': { minimum: 5 }, b: { ...INTEGER, maximum: 7 } } }),
    ['{"ab":6,"a":9,"b":1,"aab":5}'],
    ['{"ab":4}', '{"aab":8}', '{"aab":4}'],
  ],
  [
    { type: 'object', minProperties: 2, maxProperties: 3 },
    ['{"b":1,"a":1}'],
    ['{"a":1,"a":2}', '{"a":1,"b":1,"c":1,"d":1}'],
  ],
  [
    object({ a: NULL, b: NULL }, { dependentRequired: { a: ['b'] } }),
    ['{"b":null}', '{"a":null,"b":null}'],
    ['{"a":null}'],
  ],
  [
    object({ ['__proto__']: NULL, constructor: NULL }, { required: ['constructor'] }),
    ['{"constructor":null}'],
    ['{}'],
  ],
  // References and logic.
  [object({ next: { $ref: '#' } }), ['{"next":{"next":{}}}'], ['{"next":1}']],
  [{ $defs: { 'a/b c': STRING }, $ref: '#/$defs/a~1b%20c', maxLength: 1 }, ['"a"'], ['"ab"']],
  [
    {
      $id: 'https://example.com/a',
      $defs: { b: { $id: 'b', ...NULL } },
      type: 'array',
      items: { $ref: 'b' },
    },
    ['[null]'],
    ['[1]'],
  ],
  [
    { allOf: [object({ a: INTEGER }), object({ a: { minimum: 1 }, b: NULL })] },
    ['{"a":1,"b":null}'],
    ['{"a":0}'],
  ],
  [
    { type: 'array', items: NULL, anyOf: [{ maxItems: 1 }, { minItems: 3 }] },
    ['[]', '[null,null,null]'],
    ['[null,null]', '1'],
  ],
  [{ oneOf: [INTEGER, { type: 'number', minimum: 2 }] }, ['1', '2.5'], ['2', '2.0', '1.5']],
  [{ oneOf: [string({ pattern: 'a' }), string({ maxLength: 2 })] }, quoted('abc', 'b'), quoted('a', 'bcd')],
  [
    object({ a: NULL, b: NULL }, { oneOf: [{ required: ['a'] }, { required: ['b'] }] }),
    ['{"a":null}', '{"b":null}'],
    ['{}', '{"a":null,"b":null}'],
  ],
  [
    zod(
      z.discriminatedUnion('is', [
        z.object({ r: z.int(), is: z.literal('o') }),
        z.object({ is: z.literal('x') }),
      ]),
    ),
    ['{"r":1,"is":"o"}', '{"is":"o","r":1}', '{"is":"x"}'],
    ['{"r":1,"is":"x"}', '{"is":"o"}'],
  ],
  [{ oneOf: [string({ format: 'uri' }), string({ maxLength: 4 })] }, quoted('./a', 'urn:a'), quoted('a:b')],
  [{ oneOf: [STRING, string({ minLength: 2, maxLength: 2 ** 31 })] }, quoted('a'), quoted('ab')],
  [string({ not: { enum: ['a', 'b'] } }), quoted('ab', ''), quoted('a')],
  [
    JSON.parse('{"type":"integer","if":{"minimum":10},"then":{"multipleOf":10},"else":{"minimum":8}}'),
    ['8', '20'],
    ['7', '11'],
  ],
] as [object, string[], string[]][])('%j', (schema, good, bad) => {
  const grammar = grammarOf(schema);
  expect(good.filter((text) => !accepts(grammar, text))).toEqual([]);
  expect(bad.filter((text) => accepts(grammar, text))).toEqual([]);
  checkDraws(schema, 20);
});

test.each([...FORMATS.keys()])('the format %s gives only what Ajv takes', (format) => {
  checkDraws(string({ format, maxLength: 60 }), 40);
});

test('a regular expression may have groups and classes', () => {
  expect(
    accepts(grammarOf(string({ format: 'regex' })), JSON.stringify('^(?:[a-z0-9_-]+\\.){1,3}(a|b)$')),
  ).toBe(true);
});
