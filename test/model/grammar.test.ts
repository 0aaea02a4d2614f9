import { isUtf8 } from 'node:buffer';
import { expect, test } from 'vitest';
import { compileEbnf } from '../../lib/grammar/ebnf.js';
import { Grammars } from '../../lib/model/grammar.js';
import { accepts, grammarOf, matcherOf, randomFrom, tokensIn } from '../schema/support/texts.js';

test('a grammar allows a character, byte by byte, only if it is UTF-8', () => {
  const grammar = compileEbnf('root ::= [^"]');
  for (const first of [0xc0, 0xc1, 0xc2, 0xe0, 0xe1, 0xed, 0xf0, 0xf1, 0xf4, 0xf5, 0xf7]) {
    for (const second of [0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf]) {
      const character = Buffer.of(first, second, 0x80, 0x80).subarray(
        0,
        first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4,
      );
      expect(accepts(grammar, character), character.toString('hex')).toBe(isUtf8(character));
    }
  }
});

test.each([
  ['root ::= "a" | "b" c # A comment\n  | ""\nc ::= [0-9_-]+', ['a', 'b1_-', ''], ['b', 'ab']],
  [String.raw`root ::= "\x41\u00e9\U0001F600\n\"" [^\]a-c]`, ['Aé😀\n"d'], ['Aé😀\n"]', 'Aé😀\n"b']],
  ['root ::= "a"{2} "b"{1,} ("c" | "d"){0,2} "e"?', ['aab', 'aabbcde'], ['ab', 'aa', 'aabccc']],
  ['root ::= ("a"* | "b") "c"', ['aac', 'bc', 'c'], ['abc']],
  ['root ::= root "+" root | "(" root ")" | [0-9]', ['1+(2+3)+4'], ['1+', '(1']],
  ['root ::= a a "x" a\na ::= b b\nb ::= "" | "b"', ['x', 'bbbbxbb'], ['bbbbbx']],
  ['root ::= my-rule.1 "b"\nmy-rule.1 ::= "a" (= "b")', ['ab'], ['a']],
  ['root ::= TagDispatch(("<f>", n))\nn ::= [0-9]', ['', 'a<<f>1b<f>2'], ['<f>a', '<f>']],
  [
    'root ::= TagDispatch(stop_eos=false, stop_str=("aab", "c"), loop_after_dispatch=false)',
    ['aaab', 'aac'],
    ['aa', 'cc'],
  ],
])('the grammar %j', (text, good, bad) => {
  const grammar = structuredClone(compileEbnf(text));
  expect([...good, ...bad].filter((one) => accepts(grammar, one))).toEqual(good);
});

test.each([
  ['root ::= (', /line 1 needs '\)'/],
  ['root ::= "a"\nb ::= "', /line 2 needs a closing quote/],
  ['root ::= "a"**', /needs a name/],
  ['a ::= "a"', /a rule named root/],
  ['root ::= other', /a rule named other/],
  ['root ::= "a" root', /that some text fits/],
  [`root ::= ${'('.repeat(20_000)}`, /limit of 200 deep/],
  ['root ::= "a"{999999999}', /limit of 1000000 edges/],
])('a wrong grammar is a RangeError, %#', (text, message) => {
  expect(() => compileEbnf(text)).toThrow(RangeError);
  expect(() => compileEbnf(text)).toThrow(message);
});

test('a rule that ends with itself, or an ambiguous loop, comes back to a mask that it knows', () => {
  for (const text of ['root ::= [a-z] root | ""', 'root ::= (word " "?)*\nword ::= [a-z]+']) {
    const matcher = matcherOf(compileEbnf(text));
    for (let count = 0; count < 5; count++) matcher.accept(97);
    const mask = matcher.mask();
    matcher.accept(97);
    expect(matcher.mask()).toBe(mask);
  }
});

test("one token's work and a reply's stacks are bounded", () => {
  expect(() => accepts(compileEbnf('root ::= ("a"?){200000}'), 'a')).toThrow(
    /one token takes more than the limit/,
  );
  const wide = compileEbnf(`root ::= "(" (${'root ")" | '.repeat(2000)}"")`);
  expect(accepts(wide, '((())')).toBe(true);
  expect(() => accepts(wide, '('.repeat(300))).toThrow(/nesting takes more than the limit/);
});

test('a reply keeps its place while what was learnt is forgotten', () => {
  const grammar = grammarOf({ type: 'array', items: { type: 'string', maxLength: 3000 }, uniqueItems: true });
  const long = 'a'.repeat(3000);
  const texts = [[long, long.slice(1)], [long, long], [`${long}a`]];
  expect(texts.map((items) => accepts(grammar, JSON.stringify(items)))).toEqual([true, false, false]);
});

test.each([
  { type: 'array', items: { type: 'string', maxLength: 2 }, uniqueItems: true, minItems: 4 },
  { type: 'array', items: { enum: ['a', 'b', 1, 11] }, uniqueItems: true },
  {
    type: 'array',
    items: {
      enum: Array.from({ length: 70 }, (_, n) =>
        n % 9 ? n.toString(2).replaceAll('0', 'a') : Number('1'.repeat(1 + n / 9)),
      ),
    },
  },
  { type: 'object', additionalProperties: { type: 'array', items: { type: 'integer' } } },
])('a mask has just the tokens whose bytes are allowed one by one: %j', (schema) => {
  const letters = [...'ab1",[]{}:'];
  const longer = (texts: string[]) => texts.flatMap((text) => letters.map((letter) => text + letter));
  // The first stops, the second is banned, and some spell nothing or the same as another.
  const pieces = [
    'a',
    'b',
    '',
    '"',
    'a","a"',
    '"1a1a',
    'a1","1a',
    '","a",',
    '1,1,',
    ...letters,
    ...longer(letters),
  ];
  const offsets = Uint32Array.from([...pieces, ''], (_, token) => pieces.slice(0, token).join('').length);
  const grammars = new Grammars({ bytes: Buffer.from(pieces.join('')), offsets });
  const grammar = grammarOf(schema);
  const random = randomFrom(1);
  const starts = (text: string) => {
    const matcher = matcherOf(grammar);
    return Buffer.from(text).every((byte) => matcher.allows(byte) && (matcher.accept(byte) ?? true));
  };
  for (let reply = 0; reply < 4; reply++) {
    const matcher = grammars.match({ ...grammar, bannedTokens: Int32Array.of(1) }, Int32Array.of(0));
    for (let text = ''; text.length < 25; ) {
      const wanted = [...pieces.keys()].filter((token) =>
        token === 0 ? accepts(grammar, text) : token > 2 && starts(text + pieces[token]),
      );
      expect(tokensIn(matcher.mask()), text).toEqual(wanted);
      expect([...pieces.keys()].filter((token) => matcher.allows(token))).toEqual(wanted);
      const token = wanted[Math.floor(random() * wanted.length)];
      if (token === 0) break;
      matcher.accept(token);
      text += pieces[token];
    }
  }
});

test('one mask may reach all of an enum of 20,000 values', () => {
  const words = Array.from({ length: 20_000 }, (_, n) =>
    (Math.imul(n + 1, 2654435761) >>> 0).toString(36).padEnd(7),
  );
  const pieces = {
    bytes: Buffer.from(`"${words.join('"')}`),
    offsets: Uint32Array.from([...words, ''], (_, n) => 8 * n),
  };
  expect(
    tokensIn(new Grammars(pieces).match(grammarOf({ enum: words }), new Int32Array()).mask()),
  ).toHaveLength(20_000);
});
