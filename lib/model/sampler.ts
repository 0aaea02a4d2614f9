import { createHash } from 'node:crypto';
import { PagewiseError } from '../errors.js';

export interface Sampling {
  temperature: number;
  /** 0 for no limit. */
  topK: number;
  topP: number;
  minP: number;
  seed: number;
  repetitionPenalty: number;
  presencePenalty: number;
  frequencyPenalty: number;
  logitBias: [token: number, bias: number][];
}

/** The model's own probabilities, before penalties, temperature and any grammar. */
export interface Logprobs {
  logprob: number;
  /** The likeliest first. */
  top: { token: number; logprob: number }[];
}

/** Up to `count` tokens, the likeliest first. None has a logit of -Infinity. */
function topTokens(logits: Float32Array, count: number): number[] {
  const best = (tokens: number[]) =>
    tokens.sort((a, b) => (logits[b] as number) - (logits[a] as number)).slice(0, count);
  let top: number[] = [];
  let threshold = count > 0 ? -Infinity : Infinity;
  for (let token = 0; token < logits.length; token++) {
    if ((logits[token] as number) <= threshold || top.push(token) < 2 * count) continue;
    top = best(top);
    threshold = logits[top.at(-1) as number] as number;
  }
  return best(top);
}

export function logprobsOf(logits: Float32Array, chosen: number, count: number): Logprobs {
  const logit = (token: number) => logits[token] as number;
  const maxLogit = logit(argmax(logits));
  const top = topTokens(logits, count);
  let total = 0;
  for (let token = 0; token < logits.length; token++) total += Math.exp(logit(token) - maxLogit);
  const logprob = (token: number) => logit(token) - maxLogit - Math.log(total);
  return { logprob: logprob(chosen), top: top.map((token) => ({ token, logprob: logprob(token) })) };
}

/** A weight is from 0 to 1, so its float's bits are in its order, and only the lowest 30 can be set. */
const WEIGHT_BITS = 30;
const DIGIT_BITS = 10;
const DIGIT_MASK = 2 ** DIGIT_BITS - 1;
const bitsOf = (weights: Float32Array) => new Int32Array(weights.buffer, weights.byteOffset, weights.length);

/** The heaviest first, and equals in their order. A radix sort, so the time is linear. Overwrites `tokens`. */
function sortByWeight(tokens: Int32Array, weights: Float32Array): Int32Array {
  const bits = bitsOf(weights);
  let [from, to]: [Int32Array, Int32Array] = [tokens, new Int32Array(tokens.length)];
  for (let shift = 0; shift < WEIGHT_BITS; shift += DIGIT_BITS) {
    const ends = new Int32Array(DIGIT_MASK + 1);
    for (let at = 0; at < from.length; at++)
      (ends[((bits[from[at] as number] as number) >> shift) & DIGIT_MASK] as number)++;
    for (let digit = DIGIT_MASK; digit > 0; digit--) (ends[digit - 1] as number) += ends[digit] as number;
    for (let at = from.length - 1; at >= 0; at--) {
      const token = from[at] as number;
      to[--(ends[((bits[token] as number) >> shift) & DIGIT_MASK] as number)] = token;
    }
    [from, to] = [to, from];
  }
  return from;
}

/** A weight such that the tokens with at least that much are more than `needed`, by their number or their mass. */
function floorFor(needed: number, by: 'number' | 'mass', weights: Float32Array): number {
  const bits = bitsOf(weights);
  const shift = WEIGHT_BITS - DIGIT_BITS;
  const sums = new Float64Array(DIGIT_MASK + 1);
  const isCounted = by === 'number';
  for (let token = 0; token < bits.length; token++)
    (sums[(bits[token] as number) >> shift] as number) += isCounted ? 1 : (weights[token] as number);
  let digit = sums.length;
  for (let left = needed; left >= 0 && digit > 0; ) left -= sums[--digit] as number;
  return new Float32Array(Int32Array.of(digit << shift).buffer)[0] as number;
}

function atLeast(threshold: number, weights: Float32Array): Int32Array {
  const tokens = new Int32Array(weights.length);
  let count = 0;
  for (let token = 0; token < weights.length; token++)
    if ((weights[token] as number) >= threshold) tokens[count++] = token;
  return tokens.subarray(0, count);
}

function massOf(tokens: Int32Array, weights: Float32Array): number {
  let mass = 0;
  for (let at = 0; at < tokens.length; at++) mass += weights[tokens[at] as number] as number;
  return mass;
}

function argmax(logits: Float32Array): number {
  let found = 0;
  let maxLogit = -Infinity;
  for (let token = 0; token < logits.length; token++) {
    const logit = logits[token] as number;
    if (logit > maxLogit) {
      found = token;
      maxLogit = logit;
    } else if (Number.isNaN(logit)) {
      return token;
    }
  }
  return found;
}

function likeliest(logits: Float32Array): number {
  const top = argmax(logits);
  if (Number.isFinite(logits[top])) return top;
  throw new PagewiseError('MODEL_FAILED', `logits must be finite, got ${logits[top]} for token ${top}`);
}

export interface Constraint {
  allows(token: number): boolean;
  /** The same for all tokens: token `t` is bit `t % 32` of word `t >> 5`. */
  mask(): Int32Array;
}

/** Up to this top-k, a draw is first tried among the likeliest few tokens. */
const MAX_TRIED_TOP_K = 128;

/** Moves the logits of the tokens in the mask to the front, in their order, and returns those. */
function gather(logits: Float32Array, mask: Int32Array): Float32Array {
  let count = 0;
  for (let word = 0; word < mask.length; word++) {
    for (let bits = mask[word] as number; bits !== 0; bits &= bits - 1)
      logits[count++] = logits[32 * word + 31 - Math.clz32(bits & -bits)] as number;
  }
  return logits.subarray(0, count);
}

/** The token whose logit `gather` puts at `rank`. */
function tokenAt(mask: Int32Array, rank: number): number {
  let left = rank;
  for (let word = 0; ; word++) {
    for (let bits = mask[word] as number; bits !== 0; bits &= bits - 1)
      if (left-- === 0) return 32 * word + 31 - Math.clz32(bits & -bits);
  }
}

/** Chooses one request's tokens. A draw depends only on the seed and on the token's position in the reply. */
export class Sampler {
  readonly #options: Sampling;
  readonly #seen: Set<number>;
  readonly #counts = new Map<number, number>();
  #position = 0;

  constructor(options: Sampling, prompt: Iterable<number>) {
    this.#options = options;
    this.#seen = new Set(options.repetitionPenalty === 1 ? [] : prompt);
  }

  /** Overwrites `logits`. */
  next(logits: Float32Array, constraint?: Constraint): number {
    this.#adjust(logits);
    const token = constraint ? this.#chooseAllowed(logits, constraint) : this.#choose(logits);
    this.#position++;
    this.#seen.add(token);
    this.#counts.set(token, (this.#counts.get(token) ?? 0) + 1);
    return token;
  }

  /** Gives the token that `#choose` would if the others' logits were -Infinity. */
  #chooseAllowed(logits: Float32Array, constraint: Constraint): number {
    const top = likeliest(logits);
    if (this.#options.temperature === 0 && constraint.allows(top)) return top;
    // A mask costs most where most tokens are allowed, as in a string. There the likeliest few hold the top k.
    const drawn = this.#drawAmongFew(logits, constraint);
    if (drawn !== undefined) return drawn;
    const mask = constraint.mask();
    const allowed = gather(logits, mask);
    if (!allowed.some((logit) => logit > -Infinity))
      throw new PagewiseError('MODEL_FAILED', 'the model has no token that the grammar allows next');
    return tokenAt(mask, this.#choose(allowed));
  }

  #choose(logits: Float32Array): number {
    const top = likeliest(logits);
    if (this.#options.temperature === 0) return top;
    return this.#drawAmongFew(logits) ?? this.#draw(logits, logits[top] as number);
  }

  /** Gives the token that `#draw` would, or undefined if the likeliest few may not hold the top k. */
  #drawAmongFew(logits: Float32Array, constraint?: Constraint): number | undefined {
    const { temperature, topK } = this.#options;
    if (temperature === 0 || topK === 0 || topK > MAX_TRIED_TOP_K) return undefined;
    const few = topTokens(logits, 2 * topK + 16);
    const tokens = few.filter((token) => constraint?.allows(token) ?? true);
    if (tokens.length < topK) return undefined;
    const logit = (token?: number) => logits[token as number] as number;
    const maxLogit = logit(tokens[0]);
    const weight = (token?: number) => Math.fround(Math.exp((logit(token) - maxLogit) / temperature));
    // Unequal logits can round to one weight, and then a token that was left out may come first.
    const cut = weight(tokens[topK - 1]);
    if (cut > 0 && cut === weight(few.at(-1))) return undefined;
    tokens.sort((a, b) => a - b);
    return tokens[this.#draw(Float32Array.from(tokens, logit), maxLogit)];
  }

  #adjust(logits: Float32Array): void {
    const { repetitionPenalty, presencePenalty, frequencyPenalty, logitBias } = this.#options;
    const change = (token: number, rule: (logit: number) => number) => {
      logits[token] = rule(logits[token] as number);
    };
    for (const token of this.#seen) {
      change(token, (logit) => (logit > 0 ? logit / repetitionPenalty : logit * repetitionPenalty));
    }
    for (const [token, count] of this.#counts) {
      change(token, (logit) => logit - presencePenalty - count * frequencyPenalty);
    }
    for (const [token, bias] of logitBias) change(token, (logit) => logit + bias);
  }

  #draw(weights: Float32Array, maxLogit: number): number {
    const { temperature, seed } = this.#options;
    let total = 0;
    for (let token = 0; token < weights.length; token++) {
      weights[token] = Math.exp(((weights[token] as number) - maxLogit) / temperature);
      total += weights[token] as number;
    }
    const tokens = this.#candidates(weights, total);
    const digest = createHash('sha256').update(`${seed} ${this.#position}`).digest();
    let left = (digest.readUIntBE(0, 6) / 2 ** 48) * massOf(tokens, weights);
    for (let at = 0; at < tokens.length; at++) {
      left -= weights[tokens[at] as number] as number;
      if (left < 0) return tokens[at] as number;
    }
    return argmax(weights);
  }

  /** The tokens that pass top-k, then top-p, then min-p. The likeliest token has weight 1. */
  #candidates(weights: Float32Array, total: number): Int32Array {
    const { topK, topP, minP } = this.#options;
    if (topK === 0 && topP === 1) return atLeast(minP, weights);
    // Top-p is a share of the top k, which includes tokens that min-p drops.
    const floor =
      topK > 0 ? floorFor(topK, 'number', weights) : Math.max(floorFor(topP * total, 'mass', weights), minP);
    const tokens = sortByWeight(atLeast(floor, weights), weights).subarray(0, topK || undefined);
    let left = topP * (topK > 0 ? massOf(tokens, weights) : total);
    let count = 0;
    do left -= weights[tokens[count++] as number] as number;
    while (count < tokens.length && left > 0 && (weights[tokens[count] as number] as number) >= minP);
    return tokens.subarray(0, count);
  }
}
