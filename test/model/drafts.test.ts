// Where drafts come from, and how long they are.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { compileEbnf } from '../../lib/grammar/ebnf.js';
import { Drafter } from '../../lib/model/drafts/drafter.js';
import { Forced } from '../../lib/model/drafts/forced.js';
import { chooseLengths } from '../../lib/model/drafts/lengths.js';
import { Matches } from '../../lib/model/drafts/matches.js';
import { PassCosts } from '../../lib/model/drafts/pass-costs.js';
import { Grammars } from '../../lib/model/grammar.js';
import { lettersFor } from '../gguf/support/scheduled.js';

const tokensOf = (text: string) => Int32Array.from(Buffer.from(text));

function guessAfter(prompt: string, reply: string, prediction = '') {
  const matches = new Matches(tokensOf(prompt), tokensOf(prediction));
  for (const token of tokensOf(reply)) matches.append(token);
  return Buffer.from(matches.guess(6).map(({ token }) => token)).toString();
}

test.each([
  ['the longest match', 'xabcde1 cde2 de3;', '-abcde', '', '1 cde2'],
  ['the latest of equal ones', 'ab1 ab2 ab3;', '-ab', '', '3;-ab3'],
  ['the reply itself, which may repeat', 'x', 'abab', '', 'ababab'],
  ['nothing for a new token', 'abc', 'z', '', ''],
  ['the start of a prediction', 'h1 h2', 'h', 'hello, you', 'ello, '],
  ['a prediction again after a change, up to its end', '>', 'one 2 thr', 'one two three', 'ee'],
])('matching guesses %s', (_, prompt, reply, prediction, expected) => {
  expect(guessAfter(prompt, reply, prediction)).toBe(expected);
});

test('matching finds any passage of 100,000 tokens within a few of them, also as the reply grows', () => {
  const text = Int32Array.from(fc.sample(fc.noBias(fc.nat(500)), { seed: 1, numRuns: 140_000 }));
  const matches = new Matches(text.subarray(0, 100_000), new Int32Array());
  for (const token of text.subarray(100_000)) matches.append(token);
  for (let start = 0; start < 139_000; start += 997) {
    for (const token of text.subarray(start, start + 8)) matches.append(token);
    expect(matches.guess(4).map(({ token }) => token)).toEqual([...text.subarray(start + 8, start + 12)]);
  }
});

test('a grammar gives the text that it forces, up to a choice or a possible end', () => {
  const pieces = lettersFor(160);
  const grammar = compileEbnf('root ::= "abc" [de] "fghij" "kk"?');
  const forced = new Forced(new Grammars(pieces).match(grammar, Int32Array.of(159)));
  const guess = () =>
    forced
      .guess(9)
      .map(({ token }) => `${pieces.bytes.subarray(pieces.offsets[token], pieces.offsets[token + 1])}`);
  const after = (token: number) => {
    forced.append(token);
    return guess();
  };
  expect([guess(), after(0), after(1), after(2), after(4)]).toEqual([
    ['ab', 'c'],
    ['bc'],
    ['c'],
    [],
    ['fg', 'hi', 'j'],
  ]);
});

test('a drafter learns from the reply which source to trust, and drafts no stop token', () => {
  const saying = (tokens: number[], prior: number) => {
    const kind = { prior };
    return { append() {}, guess: () => tokens.map((token) => ({ token, kind })) };
  };
  const drafter = new Drafter([saying([1, 1], 0.9), saying([2, 2, 9, 2], 0.5)], Int32Array.of(9));
  expect(drafter.offer(4)).toEqual({ tokens: [1, 1], chances: [0.9, 0.81] });
  for (let i = 0; i < 6; i++) {
    drafter.append(2);
    drafter.offer(4);
  }
  expect(drafter.offer(4)).toEqual({
    tokens: [2, 2],
    chances: [expect.closeTo(0.75), expect.closeTo(0.5625)],
  });
});

/** After passes in which a token costs `share` of a pass, on a machine that gets slower all the time. */
function costsOf(share: number) {
  const costs = new PassCosts();
  for (let pass = 0; pass < 200; pass++) {
    const tokens = [1, 1, 8, 3, 1, 16][pass % 6];
    costs.record({ graphs: 1, tokens }, (20 + pass / 10) * (1 + share * (tokens - 1)));
  }
  return costs;
}

test.each([0.05, 0.3, 0.6])('the cost of a token, %d, is learnt from passes', (share) => {
  expect(costsOf(share).of({ graphs: 1, tokens: 2 })).toBeCloseTo(1 + share, 1);
});

test('drafts are as long as pays', () => {
  const offer = (chance: number, lacking = 1) => ({
    lacking,
    chances: Array.from({ length: 20 }, (_, i) => chance ** (i + 1)),
  });
  const choose = (share: number, offers: ReturnType<typeof offer>[], hasState = false) =>
    chooseLengths(offers, 20, costsOf(share), { hasState, isPacked: true });
  const [sure, fair, poor] = [offer(0.99), offer(0.6), offer(0.1)];
  expect([choose(0.05, [sure]), choose(0.05, [fair]), choose(0.05, [poor])]).toEqual([[20], [4], [0]]);
  // As with experts, and with a full batch, in which a guess competes with tokens that are certain.
  expect(choose(0.6, [fair])).toEqual([0]);
  expect(choose(0.3, Array(16).fill(fair))).toEqual(Array(16).fill(0));
  // A request that gains nothing is hardly slowed by one that does.
  expect([choose(0.05, [offer(0), sure]), choose(0.05, [sure, sure])]).toEqual([
    [0, 1],
    [10, 10],
  ]);
  // A recurrent row is computed again if it fails, and needs a graph of its own.
  expect(choose(0.05, [offer(0.6, 30)], true)).toEqual([0]);
  expect(choose(0.05, [fair, poor, poor, poor], true)).toEqual([0, 0, 0, 0]);
});
