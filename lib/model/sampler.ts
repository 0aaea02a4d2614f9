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

// Sorting a whole vocabulary takes milliseconds, so only tokens above a threshold are sorted. The threshold is
// multiplied by this until enough tokens pass it.
const THRESHOLD_STEP = 1 / 64;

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

/** Up to this top-k, tokens are first tried one by one. */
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
    const { temperature, topK } = this.#options;
    const top = likeliest(logits);
    if (temperature === 0 && constraint.allows(top)) return top;
    // A mask costs most where most tokens are allowed, as in a string. There the likeliest few hold the top k.
    if (temperature > 0 && topK > 0 && topK <= MAX_TRIED_TOP_K) {
      const tokens = topTokens(logits, 2 * topK + 16).filter((token) => constraint.allows(token));
      if (tokens.length >= topK) {
        tokens.sort((a, b) => a - b);
        return tokens[this.#choose(Float32Array.from(tokens, (token) => logits[token] as number))] as number;
      }
    }
    const mask = constraint.mask();
    const allowed = gather(logits, mask);
    if (!allowed.some((logit) => logit > -Infinity))
      throw new PagewiseError('MODEL_FAILED', 'the model has no token that the grammar allows next');
    return tokenAt(mask, this.#choose(allowed));
  }

  #choose(logits: Float32Array): number {
    const top = likeliest(logits);
    return this.#options.temperature === 0 ? top : this.#draw(logits, logits[top] as number);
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
    const weight = (token: number) => weights[token] as number;
    const tokens = this.#candidates(weights, total);
    const digest = createHash('sha256').update(`${seed} ${this.#position}`).digest();
    let left = (digest.readUIntBE(0, 6) / 2 ** 48) * tokens.reduce((sum, token) => sum + weight(token), 0);
    for (const token of tokens) {
      left -= weight(token);
      if (left < 0) return token;
    }
    return argmax(weights);
  }

  /** The tokens that pass top-k, then top-p, then min-p. The likeliest token has weight 1. */
  #candidates(weights: Float32Array, total: number): number[] {
    const { topK, topP, minP } = this.#options;
    const weight = (token: number) => weights[token] as number;
    const mass = (tokens: number[]) => tokens.reduce((sum, token) => sum + weight(token), 0);
    const atLeast = (threshold: number) => {
      const tokens: number[] = [];
      for (let token = 0; token < weights.length; token++) if (weight(token) >= threshold) tokens.push(token);
      return tokens;
    };
    if (topK === 0 && topP === 1) return atLeast(minP);

    const enough = (tokens: number[]) => (topK > 0 ? tokens.length >= topK : mass(tokens) >= topP * total);
    let tokens: number[] = [];
    for (
      let threshold = THRESHOLD_STEP;
      !enough(tokens) && Math.fround(threshold) > 0;
      threshold *= THRESHOLD_STEP
    )
      tokens = atLeast(threshold);
    tokens = tokens.sort((a, b) => weight(b) - weight(a)).slice(0, topK || undefined);
    let left = topP * (topK > 0 ? mass(tokens) : total);
    return tokens.filter((token, rank) => {
      const needed = rank === 0 || left > 0;
      left -= weight(token);
      return needed && weight(token) >= minP;
    });
  }
}
