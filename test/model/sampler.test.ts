import { createHash } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { logprobsOf, Sampler, type Sampling } from '../../lib/model/sampler.js';
import { randomFrom } from '../schema/support/texts.js';

const DEFAULTS: Sampling = {
  temperature: 1,
  topK: 0,
  topP: 1,
  minP: 0,
  seed: 1,
  repetitionPenalty: 1,
  presencePenalty: 0,
  frequencyPenalty: 0,
  logitBias: [],
};
const PROBABILITIES = [0.1, 0.4, 0.05, 0.3, 0.15];
const DRAWS = 4000;

function draw(
  options: Partial<Sampling>,
  count: number,
  logits = PROBABILITIES.map(Math.log),
  prompt: number[] = [],
) {
  const sampler = new Sampler({ ...DEFAULTS, ...options }, prompt);
  return Array.from({ length: count }, () => sampler.next(Float32Array.from(logits)));
}

test.each([
  [{}, PROBABILITIES],
  [{ temperature: 0.5 }, PROBABILITIES.map((p) => p * p)],
  [{ temperature: 1e-30 }, [0, 1, 0, 0, 0]],
  [{ topK: 2 }, [0, 4, 0, 3, 0]],
  [{ topK: 99 }, PROBABILITIES],
  [{ topP: 0.8 }, [0, 40, 0, 30, 15]],
  [{ topP: 0 }, [0, 1, 0, 0, 0]],
  [{ topK: 3, topP: 0.8 }, [0, 4, 0, 3, 0]],
  [{ minP: 0.2 }, [10, 40, 0, 30, 15]],
  [{ minP: 0.5, topK: 4 }, [0, 4, 0, 3, 0]],
  [{ logitBias: [[1, -100]] }, [10, 0, 5, 30, 15]],
] as [Partial<Sampling>, number[]][])('draws in proportion with %j', (options, weights) => {
  const tokens = draw(options, DRAWS);
  const total = weights.reduce((sum, weight) => sum + weight);
  for (const [token, weight] of weights.entries()) {
    const p = weight / total;
    const count = tokens.filter((drawn) => drawn === token).length;
    expect(Math.abs(count - p * DRAWS)).toBeLessThanOrEqual(4 * Math.sqrt(DRAWS * p * (1 - p)));
  }
});

test('a seed fixes the draws', () => {
  expect(draw({ seed: 5 }, 30)).toEqual(draw({ seed: 5 }, 30));
  expect(draw({ seed: 5 }, 30)).not.toEqual(draw({ seed: 6 }, 30));
});

const ranked = (logits: ArrayLike<number>) =>
  Array.from(logits, (_, token) => token).sort((a, b) => logits[b] - logits[a] || a - b);

/** A draw in float64, by sorting every token. */
function drawBySorting(logits: ArrayLike<number>, sampling: Sampling, position = 0, order = ranked(logits)) {
  const { temperature, topK, topP, minP, seed } = sampling;
  const weights = Array.from(logits, (logit) => Math.exp((logit - logits[order[0]]) / temperature));
  const mass = (tokens: number[]) => tokens.reduce((sum, token) => sum + weights[token], 0);
  const upTo = (tokens: number[], isEnough: (sum: number) => boolean) => {
    let sum = 0;
    const last = tokens.findIndex((token) => {
      sum += weights[token];
      return isEnough(sum);
    });
    return tokens.slice(0, last + 1);
  };
  const top = order.slice(0, topK || undefined);
  const share = topP * mass(top);
  const kept = upTo(top, (sum) => sum >= share).filter((token) => weights[token] >= minP);
  const digest = createHash('sha256').update(`${seed} ${position}`).digest();
  const point = (digest.readUIntBE(0, 6) / 2 ** 48) * mass(kept);
  return upTo([...Int32Array.from(kept).sort()], (sum) => sum > point).at(-1);
}

test.each([
  { topK: 1 },
  { topK: 40, topP: 0.95, minP: 0.05 },
  { topK: 40, temperature: 0.01 },
  { topK: 300, topP: 0.9, minP: 0.3 },
  { topK: 200_000 },
  { topP: 0.95, temperature: 2 },
  { topP: 0.95, minP: 0.1 },
])('a draw is the one that sorting every token gives, with %j', (options) => {
  const random = randomFrom(2);
  const kinds = [
    () => 12 * random() ** 4,
    () => Math.floor(20 * random()) / 4,
    () => (random() < 0.97 ? -Infinity : random()),
    // Unequal logits with equal weights.
    () => 1e-7 * random(),
  ];
  for (let seed = 0; seed < 100; seed++) {
    const logits = Float32Array.from({ length: 1000 }, kinds[seed % kinds.length]);
    const sampling = { ...DEFAULTS, ...options, seed };
    expect(new Sampler(sampling, []).next(logits.slice())).toBe(drawBySorting(logits, sampling));
  }
});

/** Enough for two rounds of narrowing down a cut, and not a whole number of vectors. */
const LARGE_VOCABULARY = 20_011;
const LARGE_LOGITS: [string, (random: () => number, token: number) => number][] = [
  ['peaked', (random) => -2 * Math.log(random()) - 40],
  ['nearly flat', (random) => 0.01 * random()],
  ['flat but for one', (random, token) => (token === 9000 ? 9 : 1e-3 * random())],
  ['rising', (_, token) => token / 5000],
  ['tied', (random) => Math.floor(5 * random())],
  ['tied in small groups', (random) => Math.floor(700 * random()) / 256],
  ['equal', () => -3],
  ['mostly banned', (random) => (random() < 0.02 ? random() : random() < 0.5 ? -1e30 : -Infinity)],
];

describe.each(LARGE_LOGITS)('among many logits that are %s', (_, logitOf) => {
  const random = randomFrom(3);
  const logits = Float32Array.from({ length: LARGE_VOCABULARY }, (_, token) => logitOf(random, token));
  const order = ranked(logits);

  test('draws are those of float64, and leave the logits as they were', () => {
    const given = logits.slice();
    const settings = [
      { temperature: 0.7 },
      { topK: 256 },
      { topK: 257 },
      { topK: 9000, temperature: 5 },
      { topK: LARGE_VOCABULARY - 1 },
      { topP: 0 },
      { topP: 0.01 },
      { topP: 0.95 },
      { topP: 0.9999 },
      { minP: 0.995 },
      { minP: 1 },
      { topK: 6001, topP: 0.7, minP: 0.01, temperature: 2 },
    ];
    for (const [seed, options] of settings.entries()) {
      const sampling = { ...DEFAULTS, ...options, seed };
      const sampler = new Sampler(sampling, []);
      for (let position = 0; position < 3; position++) {
        const wanted = drawBySorting(logits, sampling, position, order);
        expect(sampler.next(given), JSON.stringify(options)).toBe(wanted);
      }
    }
    expect(given.every((logit, token) => logit === logits[token])).toBe(true);
  });

  test('log-probabilities are those of float64', () => {
    const maxLogit = logits[order[0]];
    const logTotal = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit - maxLogit), 0));
    // Within 5e-7: a float32 weight is off by a few roundings of 6e-8.
    const logprob = (token: number) => expect.closeTo(logits[token] - maxLogit - logTotal, 6);
    expect(logprobsOf(logits, order[100], 20)).toEqual({
      logprob: logprob(order[100]),
      top: order.slice(0, 20).map((token) => ({ token, logprob: logprob(token) })),
    });
  });
});

test('log-probabilities list no more tokens than are asked for, and no impossible one', () => {
  const top = (count: number) => logprobsOf(Float32Array.of(1, -Infinity, 2), 0, count).top;
  expect([0, 1, 20].map((count) => top(count).map(({ token }) => token))).toEqual([[], [2], [2, 0]]);
});

test('penalties and biases give the draws of float64', () => {
  const random = randomFrom(4);
  const sampling: Sampling = {
    ...DEFAULTS,
    topP: 0.9,
    repetitionPenalty: 1.3,
    presencePenalty: 0.4,
    frequencyPenalty: 0.2,
    logitBias: [
      [31, 4],
      [64, -1e30],
      [130, 3],
    ],
  };
  const prompt = Array.from({ length: 60 }, () => Math.floor(131 * random()));
  const sampler = new Sampler(sampling, prompt);
  const [biases, reply] = [new Map(sampling.logitBias), [] as number[]];
  for (let position = 0; position < 200; position++) {
    const logits = Float32Array.from({ length: 131 }, () => 6 * random() - 3);
    const adjusted = Array.from(logits, (logit, token) => {
      const count = reply.filter((drawn) => drawn === token).length;
      const scale = count > 0 || prompt.includes(token) ? 1.3 ** -Math.sign(logit) : 1;
      return scale * logit - 0.4 * Math.sign(count) - 0.2 * count + (biases.get(token) ?? 0);
    });
    reply.push(sampler.next(logits));
    expect(reply[position]).toBe(drawBySorting(adjusted, sampling, position));
  }
});

test('penalties count what they should', () => {
  const greedy = (options: Partial<Sampling>, logits = [3, 2.5, 1.2]) =>
    draw({ temperature: 0, ...options }, 4, logits, [0]);
  expect(greedy({ presencePenalty: 1 })).toEqual([0, 1, 0, 0]);
  expect(greedy({ frequencyPenalty: 1 })).toEqual([0, 1, 0, 1]);
  expect(greedy({ repetitionPenalty: 3 })).toEqual([1, 2, 0, 0]);
  expect(greedy({ repetitionPenalty: 3 }, [-1, -2, -4])).toEqual([1, 0, 0, 0]);
});

test('logits that are not numbers are an error', () => {
  expect(() => draw({}, 1, [1, Number.NaN, 2])).toThrow(/finite, got NaN for token 1/);
  const zerosWith = (changes: Record<number, number>) => Object.assign(Array(200).fill(0), changes);
  expect(() => draw({}, 1, zerosWith({ 3: Infinity, 150: Number.NaN, 199: Number.NaN }))).toThrow(
    /finite, got NaN for token 150/,
  );
  expect(() => draw({ temperature: 0 }, 1, zerosWith({ 70: Infinity }))).toThrow(/got Infinity for token 70/);
  expect(() => draw({}, 1, [-Infinity, -Infinity])).toThrow(/finite, got -Infinity for token 0/);
});

test.each([
  {},
  { temperature: 0 },
  { temperature: 3 },
  { topK: 5 },
  { topK: 5, temperature: 1e9 },
  { topK: 200, temperature: 5 },
  { topP: 0.7 },
  { minP: 0.2 },
  { topK: 40, topP: 0.9, minP: 0.05, presencePenalty: 1 },
])('a constraint gives the very tokens that masked logits give, with %j', (options) => {
  const random = randomFrom(1);
  const [constrained, masked] = [0, 1].map(() => new Sampler({ ...DEFAULTS, ...options }, []));
  for (let position = 0; position < 300; position++) {
    const logits = Float32Array.from({ length: 1000 }, () => 12 * random() ** 4);
    const share = [0.003, 0.5, 1][position % 3];
    const allowed = Array.from(logits, (_, token) => token === position || random() < share);
    const mask = new Int32Array(32);
    for (const token of allowed.keys()) mask[token >> 5] |= Number(allowed[token]) << token;
    const wanted = masked.next(logits.map((logit, token) => (allowed[token] ? logit : -Infinity)));
    expect(constrained.next(logits, { allows: (token) => allowed[token], mask: () => mask })).toBe(wanted);
  }
});

test('a constraint that allows no token is an error', () => {
  const nothing = { allows: () => false, mask: () => new Int32Array(1) };
  expect(() => new Sampler(DEFAULTS, []).next(Float32Array.of(1, 2), nothing)).toThrow(
    /no token that the grammar allows/,
  );
});
