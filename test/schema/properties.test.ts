// Random schemas, against Zod, Ajv and V8's regular expressions. The seed is fixed, and PAGEWISE_FUZZ gives others.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { validatorFor } from '../../bench/schemas/validator.js';
import type { Grammar } from '../../lib/grammar/grammar.js';
import { accepts, draw, grammarOf, randomFrom } from './support/texts.js';

const FUZZ = Number(process.env.PAGEWISE_FUZZ ?? 0);
const runs = (numRuns: number) => ({ seed: 23 + FUZZ, numRuns: FUZZ ? 20 * numRuns : numRuns });
const drawn = (grammar: Grammar, seed: number) =>
  [0, 1, 2, 3].flatMap((more) => draw(grammar, randomFrom(seed + more), 1500) ?? []);

/** A type, and a value that a model might write for it. */
type Typed = [type: z.ZodType, value: unknown];
const tree: z.ZodType = z.lazy(() => z.object({ children: z.array(tree).max(2) }));
const small = fc.integer({ min: -50, max: 50 });

const { typed } = fc.letrec<{ typed: Typed }>((tie) => {
  const inner = tie('typed');
  const leaf = fc.oneof(
    fc.constantFrom<Typed>(
      [z.string(), 'a "b"\n😀'],
      [z.boolean(), true],
      [z.number(), -1.5e-7],
      [z.uuid(), '123e4567-e89b-42d3-a456-426614174000'],
      [z.email(), 'a.b@example.com'],
      [z.url(), 'https://example.com/a?b=c'],
      [z.iso.datetime({ offset: true }), '2000-02-29T12:00:00+01:00'],
      [z.iso.date(), '1999-12-31'],
      [z.iso.time(), '23:59'],
      [z.ipv4(), '192.0.2.1'],
      [z.ipv6(), '2001:db8::1'],
      [z.base64(), 'YQ=='],
      [
        z
          .string()
          .regex(/^[ -~]+\s\\$/)
          .max(6),
        '"a \\',
      ],
      [z.enum(['a', 'ab', '"']), '"'],
      [z.templateLiteral(['v', z.int()]), 'v12'],
      [z.number().multipleOf(0.25).min(0).max(1000), 19.75],
      [tree, { children: [{ children: [] }] }],
    ),
    fc.tuple(small, fc.nat(300)).map(
      ([low, more]): Typed => [
        z
          .int()
          .min(low)
          .max(low + more),
        low + more,
      ],
    ),
    fc.tuple(small, fc.nat(30)).map(
      ([low, more]): Typed => [
        z
          .number()
          .gt(low / 10)
          .lte(low / 10 + more + 1),
        low / 10 + 0.5,
      ],
    ),
    fc.nat(12).map((low): Typed => [z.string().min(low), 'é'.repeat(low)]),
  );
  const key = fc.constantFrom('a', 'b c', 'é', '"', '\\');
  const pair = fc.tuple(inner, inner);
  return {
    typed: fc.oneof(
      { maxDepth: 3 },
      leaf,
      inner.map(([type, value]): Typed => [z.array(type).min(1).max(3), [value, value]]),
      inner.map(([type]): Typed => [type.nullable(), null]),
      inner.map(([type, value]): Typed => [z.record(z.string().min(1), type), { y: value, x: value }]),
      inner.map(([type, value]): Typed => [z.record(z.enum(['x', 'y']), type), { x: value, y: value }]),
      pair.map(([[a, x], [b, y]]): Typed => [z.tuple([a], b), [x, y]]),
      pair.map(([[a], [b, y]]): Typed => [z.union([a, b]), y]),
      fc
        .tuple(key, pair)
        .map(([name, [[a], [b, y]]]): Typed => [z.object({ o: a.optional(), [name]: b }), { [name]: y }]),
      fc
        .tuple(key, pair)
        .map(([name, [[a, x], [b, y]]]): Typed => [z.object({ [name]: a }).catchall(b), { [name]: x, z: y }]),
      pair.map(
        ([[a], [b, y]]): Typed => [
          z.discriminatedUnion('is', [
            z.object({ is: z.literal(1), v: a }),
            z.object({ is: z.literal(2), v: b }),
          ]),
          { is: 2, v: y },
        ],
      ),
    ),
  };
});

test("replies fit a schema that Zod wrote, and the type's ordinary values are allowed", () => {
  let finished = 0;
  const property = fc.property(typed, fc.nat(), ([type, value], seed) => {
    const grammar = grammarOf(z.toJSONSchema(type));
    expect(accepts(grammar, JSON.stringify(value, null, 1))).toBe(true);
    for (const text of drawn(grammar, seed)) {
      expect(type.safeParse(JSON.parse(text)).error?.message, text).toBeUndefined();
      finished++;
    }
  });
  fc.assert(property, runs(100));
  expect(finished).toBeGreaterThan(300);
});

const { schema } = fc.letrec<{ schema: object }>((tie) => {
  const inner = fc.oneof({ arbitrary: tie('schema'), weight: 9 }, { arbitrary: fc.boolean(), weight: 1 });
  const [key, size] = [fc.constantFrom('a', 'b', 'ab'), fc.nat(3)];
  const [keys, some] = [fc.uniqueArray(key), fc.array(inner, { minLength: 1, maxLength: 3 })];
  const pattern = fc.constantFrom('^a', 'b$', '^[ab]{1,2}$');
  const value = fc.constantFrom(0, 1, 1.5, 'a', 'ab', '', null, true, [], [1], { a: 1 });
  const type = fc.constantFrom('object', 'object', 'array', 'string', 'integer', 'number', [
    'null',
    'boolean',
  ]);
  const each = (keywords: Record<string, fc.Arbitrary<unknown>>) =>
    Object.entries(keywords).map(([keyword, given]) => given.map((item) => ({ [keyword]: item })));
  const merged = (parts: fc.Arbitrary<object>[]) =>
    fc
      .tuple(fc.option(type, { nil: undefined, freq: 3 }), fc.array(fc.oneof(...parts), { maxLength: 4 }))
      .map(([type, found]) => Object.assign(type ? { type } : {}, ...found));
  const plain = each({
    ...Object.fromEntries(
      ['Length', 'Items', 'Properties'].flatMap((of) => [
        [`min${of}`, size],
        [`max${of}`, size],
      ]),
    ),
    ...{
      minimum: size,
      exclusiveMaximum: size,
      multipleOf: fc.constantFrom(0.5, 2, 3),
      pattern,
      format: fc.constantFrom('uri', 'hostname'),
      const: value,
    },
    ...{ enum: fc.array(value, { minLength: 1 }), required: keys, uniqueItems: fc.constant(true) },
    dependentRequired: fc.dictionary(key, keys),
  });
  const deep = each({
    ...{ allOf: some, anyOf: some, oneOf: some, prefixItems: some, not: inner, items: inner },
    ...{
      additionalProperties: inner,
      propertyNames: inner,
      patternProperties: fc.dictionary(pattern, inner),
    },
    properties: fc.dictionary(key, fc.oneof(inner, fc.constant({ $ref: '#' }))),
  });
  const conditional = fc
    .tuple(inner, inner, inner)
    .map((parts) =>
      Object.fromEntries(['if', 'then', 'else'].map((keyword, index) => [keyword, parts[index]])),
    );
  return {
    schema: fc.oneof(
      { maxDepth: 3 },
      merged(plain),
      merged([...plain, ...deep, ...deep, conditional]),
      merged(deep),
    ),
  };
});

test('any mixture of keywords is enforced or refused', () => {
  let finished = 0;
  const property = fc.property(schema, fc.nat(), (given, seed) => {
    let grammar: Grammar;
    try {
      grammar = grammarOf(given);
    } catch (error) {
      return void expect(String(error)).toMatch(
        /^RangeError: .*(cannot be enforced|nothing fits|the limit of)/,
      );
    }
    const wrongIn = validatorFor(given);
    for (const text of drawn(grammar, seed)) {
      expect(wrongIn(text), text).toBeUndefined();
      finished++;
    }
  });
  fc.assert(property, runs(300));
  expect(finished).toBeGreaterThan(600);
});

const { source } = fc.letrec<{ source: string }>((tie) => ({
  source: fc.oneof(
    { maxDepth: 4 },
    fc.constantFrom('a', 'b', '.', '\\s', '\\W', '[^a]', '["\\\\]', '😀', '^', '$', '\\b', '\\B'),
    fc.tuple(tie('source'), fc.constantFrom('', '', '|'), tie('source')).map((parts) => parts.join('')),
    fc.tuple(tie('source'), tie('source'), tie('source')).map((parts) => parts.join('')),
    fc
      .tuple(tie('source'), fc.constantFrom('*', '+?', '?', '{2}', '{1,3}'))
      .map(([item, count]) => `(${item})${count}`),
    fc.tuple(fc.constantFrom('=', '!'), tie('source')).map(([sign, item]) => `(?${sign}${item})`),
  ),
}));

test('a pattern and lengths allow just what V8 matches', () => {
  const text = fc.string({ unit: fc.constantFrom(...'aab \n"\\é'), maxLength: 5 });
  const property = fc.property(
    source,
    fc.nat(2),
    fc.nat(5),
    fc.array(text, { minLength: 30, maxLength: 30 }),
    (pattern, minLength, more, texts) => {
      const maxLength = minLength + more;
      const grammar = grammarOf({ type: ['string', 'null'], pattern, minLength, maxLength });
      const fits = (text: string) =>
        new RegExp(pattern, 'u').test(text) && text.length >= minLength && text.length <= maxLength;
      for (const text of texts) expect(accepts(grammar, JSON.stringify(text)), text).toBe(fits(text));
      drawn(grammar, more);
    },
  );
  fc.assert(property, runs(200));
});

test('numbers stay within their bounds, and reach them', () => {
  const bound = fc.option(
    fc
      .tuple(fc.integer({ min: -1300, max: 1300 }), fc.constantFrom(0, 0, -2, -9, 4))
      .map(([n, power]) => Number(`${n}e${power}`)),
    { nil: undefined },
  );
  const keys = fc.constantFrom(['minimum', 'maximum'], ['exclusiveMinimum', 'exclusiveMaximum']);
  const step = fc.constantFrom(undefined, undefined, 7, 0.25, 200);
  const property = fc.property(
    fc.constantFrom('integer', 'number'),
    keys,
    bound,
    bound,
    step,
    (type, [from, to], low, high, multipleOf) => {
      const given = { type: [type, 'null'], [from]: low, [to]: high, multipleOf };
      const [grammar, wrongIn] = [grammarOf(given), validatorFor(given)];
      const near = [low ?? -99, high ?? 99, 0].flatMap((centre) =>
        [0, 0.01, 0.5, 1, 9].flatMap((by) => [centre - by, centre + by]),
      );
      for (const text of near.flatMap((x) => [x, Math.round(x)]).map(String))
        expect(accepts(grammar, text), text).toBe(wrongIn(text) === undefined);
      for (const text of drawn(grammar, 0)) expect(wrongIn(text), text).toBeUndefined();
    },
  );
  fc.assert(property, runs(100));
});
