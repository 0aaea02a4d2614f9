import { createHash } from 'node:crypto';
import { expect, test } from 'vitest';
import { Sampler, type Sampling } from '../../lib/model/sampler.js';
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

/** A draw at position 0, by sorting every token. */
function drawBySorting(logits: Float32Array, { temperature, topK, topP, minP, seed }: Sampling) {
  const maxLogit = Math.max(...logits);
  const weights = logits.map((logit) => Math.exp((logit - maxLogit) / temperature));
  const mass = (tokens: number[]) => tokens.reduce((sum, token) => sum + weights[token], 0);
  const upTo = (tokens: number[], isEnough: (sum: number) => boolean) => {
    let sum = 0;
    const last = tokens.findIndex((token) => {
      sum += weights[token];
      return isEnough(sum);
    });
    return tokens.slice(0, last + 1);
  };
  const top = [...weights.keys()].sort((a, b) => weights[b] - weights[a]).slice(0, topK || undefined);
  const share = topP * mass(top);
  const kept = upTo(top, (sum) => sum >= share).filter((token) => weights[token] >= minP);
  const point = (createHash('sha256').update(`${seed} 0`).digest().readUIntBE(0, 6) / 2 ** 48) * mass(kept);
  return upTo(kept, (sum) => sum > point).at(-1);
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
