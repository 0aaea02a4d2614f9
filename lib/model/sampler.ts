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

export function logprobsOf(logits: Float32Array, chosen: number, count: number): Logprobs {
  const logit = (token: number) => logits[token] as number;
  const maxLogit = logit(argmax(logits));
  const top: number[] = [];
  let total = 0;
  let threshold = count > 0 ? -Infinity : Infinity;
  for (let token = 0; token < logits.length; token++) {
    total += Math.exp(logit(token) - maxLogit);
    if (logit(token) <= threshold) continue;
    top.splice(top.findLastIndex((other) => logit(other) >= logit(token)) + 1, 0, token);
    if (top.length > count) top.pop();
    if (top.length === count) threshold = logit(top.at(-1) as number);
  }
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

export interface Constraint {
  allows(token: number): boolean;
}

/** Checking a token against a grammar is slow, so constrained sampling draws from at most this many tokens. */
const MAX_ALLOWED = 64;
/** Tokens are checked from the likeliest down, in bands of logits this wide: a factor of e⁸ in probability. */
const BAND = 8;

/** Rules out all but the likeliest tokens that are allowed. */
function keepAllowed(logits: Float32Array, constraint: Constraint): void {
  const logit = (token: number) => logits[token] as number;
  const kept = new Map<number, number>();
  let top = logit(argmax(logits));
  // Stops one band after the first that has an allowed token.
  for (let more = 2; more > 0 && top > -Infinity; more -= Number(kept.size > 0)) {
    const band: number[] = [];
    let next = -Infinity;
    for (let token = 0; token < logits.length; token++) {
      if (logit(token) < top - BAND) next = Math.max(next, logit(token));
      else if (logit(token) <= top) band.push(token);
    }
    for (const token of band.sort((a, b) => logit(b) - logit(a))) {
      if (kept.size < MAX_ALLOWED && constraint.allows(token)) kept.set(token, logit(token));
    }
    top = kept.size < MAX_ALLOWED ? next : -Infinity;
  }
  if (kept.size === 0)
    throw new PagewiseError('MODEL_FAILED', 'the model has no token that the grammar allows next');
  logits.fill(-Infinity);
  for (const [token, value] of kept) logits[token] = value;
}

/** Chooses one request's tokens. A draw depends only on the seed and on how many came before it. */
export class Sampler {
  readonly #options: Sampling;
  readonly #seen: Set<number>;
  readonly #counts = new Map<number, number>();
  #draws = 0;

  constructor(options: Sampling, prompt: Iterable<number>) {
    this.#options = options;
    this.#seen = new Set(options.repetitionPenalty === 1 ? [] : prompt);
  }

  /** Overwrites `logits`. */
  next(logits: Float32Array, constraint?: Constraint): number {
    this.#adjust(logits);
    // A model mostly follows the grammar by itself, so sample first and check only that token.
    let token = this.#choose(constraint ? logits.slice() : logits);
    if (constraint && !constraint.allows(token)) {
      keepAllowed(logits, constraint);
      token = this.#choose(logits);
    }
    this.#seen.add(token);
    this.#counts.set(token, (this.#counts.get(token) ?? 0) + 1);
    return token;
  }

  #choose(logits: Float32Array): number {
    const top = argmax(logits);
    const maxLogit = logits[top] as number;
    if (!Number.isFinite(maxLogit))
      throw new PagewiseError('MODEL_FAILED', `logits must be finite, got ${maxLogit} for token ${top}`);
    return this.#options.temperature === 0 ? top : this.#draw(logits, maxLogit);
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
    const digest = createHash('sha256')
      .update(`${seed} ${this.#draws++}`)
      .digest();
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
