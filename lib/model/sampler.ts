import { createHash } from 'node:crypto';
import type { NativePenalties } from '../../binding.js';
import { addon } from '../addon.js';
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

export interface Constraint {
  allows(token: number): boolean;
  /** `allows` for the whole vocabulary: token `t` is bit `t % 32` of word `t >> 5`. */
  mask(): Int32Array;
}

/** Up to this top-k, a constraint is first tried on the likeliest few tokens. */
const MAX_TRIED_TOP_K = 128;

/** The logits being worked on. Nothing stays in it between draws, so a thread's requests share it. */
const scores = addon.createScores();

const emptySet = (vocabSize: number) => new Int32Array(Math.ceil(vocabSize / 32));

function addTo(set: Int32Array, token: number): void {
  (set[token >> 5] as number) |= 1 << token;
}

export function logprobsOf(logits: Float32Array, chosen: number, count: number): Logprobs {
  const maxLogit = addon.assignScores(scores, logits).logit;
  const logTotal = Math.log(addon.totalWeight(scores));
  const logprob = (token: number) => (logits[token] as number) - maxLogit - logTotal;
  const top = Array.from(addon.likeliestTokens(scores, count), (token) => ({
    token,
    logprob: logprob(token),
  }));
  return { logprob: logprob(chosen), top };
}

/** Penalties and biases, held for every token, so that their time does not grow with the prompt or the reply. */
class Penalties implements NativePenalties {
  readonly repetition: number;
  readonly repeated: Int32Array;
  readonly offsets: Float32Array;
  readonly #options: Sampling;
  readonly #drawn = new Map<number, { bias: number; count: number }>();

  constructor(options: Sampling, prompt: ArrayLike<number>, vocabSize: number) {
    const { repetitionPenalty, presencePenalty, frequencyPenalty, logitBias } = options;
    const hasOffsets = presencePenalty !== 0 || frequencyPenalty !== 0 || logitBias.length > 0;
    this.#options = options;
    this.repetition = repetitionPenalty;
    this.repeated = emptySet(repetitionPenalty === 1 ? 0 : vocabSize);
    this.offsets = new Float32Array(hasOffsets ? vocabSize : 0);
    if (this.repeated.length > 0)
      for (let at = 0; at < prompt.length; at++) addTo(this.repeated, prompt[at] as number);
    for (const [token, bias] of logitBias) (this.offsets[token] as number) += bias;
  }

  count(token: number): void {
    if (this.repeated.length > 0) addTo(this.repeated, token);
    if (this.offsets.length === 0) return;
    const { presencePenalty, frequencyPenalty } = this.#options;
    const { bias, count } = this.#drawn.get(token) ?? { bias: this.offsets[token] as number, count: 0 };
    this.#drawn.set(token, { bias, count: count + 1 });
    this.offsets[token] = bias - presencePenalty - (count + 1) * frequencyPenalty;
  }
}

/** Chooses one request's tokens. A draw depends only on the logits, the seed and the token's position in the reply. */
export class Sampler {
  readonly #options: Sampling;
  readonly #prompt: ArrayLike<number>;
  #penalties: Penalties | undefined;
  #position = 0;

  constructor(options: Sampling, prompt: ArrayLike<number>) {
    this.#options = options;
    this.#prompt = prompt;
  }

  /** With a constraint, gives the token that it would if the others' logits were -Infinity. */
  next(logits: Float32Array, constraint?: Constraint): number {
    this.#penalties ??= new Penalties(this.#options, this.#prompt, logits.length);
    const token = this.#choose(logits, constraint);
    this.#position++;
    this.#penalties.count(token);
    return token;
  }

  #choose(logits: Float32Array, constraint: Constraint | undefined): number {
    const { temperature, topK, topP, minP, seed } = this.#options;
    let top = addon.assignScores(scores, logits, this.#penalties);
    if (!Number.isFinite(top.logit))
      throw new PagewiseError(
        'MODEL_FAILED',
        `logits must be finite, got ${top.logit} for token ${top.token}`,
      );
    if (constraint && !(temperature === 0 && constraint.allows(top.token))) {
      top = addon.maskScores(scores, this.#allowedTopK(constraint, logits.length) ?? constraint.mask());
      if (top.logit === -Infinity)
        throw new PagewiseError('MODEL_FAILED', 'the model has no token that the grammar allows next');
    }
    if (temperature === 0) return top.token;
    const digest = createHash('sha256').update(`${seed} ${this.#position}`).digest();
    const filters = { temperature, topK, topP, logMinP: Math.log(minP) };
    return addon.drawToken(scores, filters, digest.readUIntBE(0, 6) / 2 ** 48);
  }

  /**
   * The top k of the allowed tokens, if they are among the likeliest few. That is so where most tokens are allowed,
   * as in a string, which is also where the constraint's own mask costs most.
   */
  #allowedTopK(constraint: Constraint, vocabSize: number): Int32Array | undefined {
    let missing = this.#options.temperature === 0 ? 1 : this.#options.topK;
    if (missing === 0 || missing > MAX_TRIED_TOP_K) return undefined;
    const allowed = emptySet(vocabSize);
    for (const token of addon.likeliestTokens(scores, 2 * missing + 16)) {
      if (!constraint.allows(token)) continue;
      addTo(allowed, token);
      if (--missing === 0) return allowed;
    }
    return undefined;
  }
}
