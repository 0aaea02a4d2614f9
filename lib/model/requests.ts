// Checks a request on the main thread, so that a wrong one fails at once.
import { randomInt } from 'node:crypto';
import { types } from 'node:util';
import * as check from '../checks.js';
import { compileEbnf } from '../grammar/ebnf.js';
import type { Grammar } from '../grammar/grammar.js';
import { type OpenOptions, PagewiseError } from '../index.js';
import { toMinRun } from '../prompt.js';
import type { ModelInfo, Request } from './protocol.js';
import type { Sampling } from './sampler.js';

export interface RequestOptions extends Omit<OpenOptions, 'media'> {
  signal?: AbortSignal;
}

export interface GenerateOptions extends RequestOptions {
  /** Default: as many as the context and the cache have room for. */
  maxTokens?: number;
  /** Tokens that end the generation. They are not yielded. */
  stopTokens?: ArrayLike<number>;
  /** Default 0, which takes the likeliest token. */
  temperature?: number;
  /** Keeps this many of the likeliest tokens. Default 0, which keeps all. */
  topK?: number;
  /** Keeps the fewest tokens that have this much of the probability. Default 1. */
  topP?: number;
  /** Keeps the tokens that are at least this share as likely as the likeliest. Default 0. */
  minP?: number;
  /** Default: a random one. */
  seed?: number;
  /** Divides positive and multiplies negative logits of tokens in the prompt or the output. Default 1. */
  repetitionPenalty?: number;
  /** Taken from the logit of each token in the output. Default 0. */
  presencePenalty?: number;
  /** Taken from a token's logit for each time that it is in the output. Default 0. */
  frequencyPenalty?: number;
  /** Added to logits, by token. */
  logitBias?: Readonly<Record<number, number>>;
  /**
   * Allows only text that this EBNF grammar accepts, followed by a stop token. It needs a tokenizer. A chat passes
   * one that it has compiled.
   */
  grammar?: string | Grammar;
  /** Reports each token's log-probability, and this many of the likeliest tokens, from 0 to 20. */
  logprobs?: number;
  /** Whether a pass may also verify tokens that are guessed. It changes only the time. Default true. */
  speculate?: boolean;
  /** Tokens that the output will probably resemble, to guess from. */
  prediction?: ArrayLike<number>;
}

/** The rest of a prediction is ignored, since each request indexes its own on the model's thread. */
export const PREDICTED_TOKENS = 2 ** 15;

const REQUEST_FIELDS = ['signal', 'scope', 'checkpoints', 'shift'] as const;
export const GENERATE_FIELDS = [
  ...REQUEST_FIELDS,
  'maxTokens',
  'stopTokens',
  'temperature',
  'topK',
  'topP',
  'minP',
  'seed',
  'repetitionPenalty',
  'presencePenalty',
  'frequencyPenalty',
  'logitBias',
  'grammar',
  'logprobs',
  'speculate',
  'prediction',
] as const;

type Given = { readonly [Name in (typeof GENERATE_FIELDS)[number]]?: unknown };
type Room = Pick<ModelInfo, 'vocabSize' | 'contextLength' | 'cacheLength'>;

export interface CheckedRequest extends Omit<Request, 'id' | 'group'> {
  signal: AbortSignal | undefined;
}

function between(name: string, value: unknown, min: number, max: number): number {
  const number = check.finite(name, value);
  if (number < min || number > max) throw check.wrongValue(name, `from ${min} to ${max}`, value);
  return number;
}

function integersUpTo(name: string, value: unknown, max: number): Int32Array {
  const integers = check.integers(name, value);
  const wrong = integers.findIndex((integer) => integer > max);
  if (wrong >= 0) check.integer(`${name}[${wrong}]`, integers[wrong], 0, max);
  return integers;
}

export function toLogitBias(value: unknown, vocabSize: number): Sampling['logitBias'] {
  if (value === undefined) return [];
  if (typeof value !== 'object' || value === null || Symbol.iterator in value) {
    throw check.wrongType('logitBias', 'an object', value);
  }
  return Object.entries(value).map(([key, bias]) => [
    check.integer('a key of logitBias', /^\d+$/.test(key) ? Number(key) : key, 0, vocabSize - 1),
    check.finite(`logitBias[${key}]`, bias),
  ]);
}

export function toSampling(given: Given, vocabSize: number): Sampling {
  const { temperature = 0, topK = 0, topP = 1, minP = 0, seed = randomInt(2 ** 47) } = given;
  const { repetitionPenalty = 1, presencePenalty = 0, frequencyPenalty = 0 } = given;
  return {
    temperature: between('temperature', temperature, 0, 1000),
    topK: check.integer('topK', topK, 0),
    topP: between('topP', topP, 0, 1),
    minP: between('minP', minP, 0, 1),
    seed: check.integer('seed', seed, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER),
    repetitionPenalty: between('repetitionPenalty', repetitionPenalty, 0.01, 100),
    presencePenalty: between('presencePenalty', presencePenalty, -100, 100),
    frequencyPenalty: between('frequencyPenalty', frequencyPenalty, -100, 100),
    logitBias: toLogitBias(given.logitBias, vocabSize),
  };
}

function toGrammar(grammar: unknown): Grammar | undefined {
  if (grammar === undefined || types.isInt32Array(Object(grammar).labels))
    return grammar as Grammar | undefined;
  return compileEbnf(check.string('grammar', grammar));
}

export function toSignal(signal: unknown): AbortSignal | undefined {
  if (signal === undefined || signal instanceof AbortSignal) return signal;
  throw check.wrongType('signal', 'an AbortSignal', signal);
}

function toRequest(tokens: unknown, given: Given, info: Room): CheckedRequest {
  const { signal, scope = '', checkpoints = [], shift } = given;
  const prompt = integersUpTo('tokens', tokens, info.vocabSize - 1);
  check.integer('tokens.length', prompt.length, 1, info.contextLength);
  const open = {
    scope: check.string('scope', scope),
    checkpoints: integersUpTo('checkpoints', checkpoints, prompt.length),
    shift: shift === undefined ? undefined : { minRun: toMinRun(shift) },
  };
  return { prompt, open, signal: toSignal(signal) };
}

function checkFits(tokens: number, { cacheLength }: Room): void {
  if (tokens <= cacheLength) return;
  const reason = `the request needs ${tokens} tokens in the cache, which can hold ${cacheLength}`;
  throw new PagewiseError('CACHE_FULL', `${reason}; shorten it, or raise maxBytes`);
}

export function toLogitsRequest(tokens: unknown, options: unknown, info: Room): CheckedRequest {
  const request = toRequest(tokens, check.fields('options', options, REQUEST_FIELDS), info);
  checkFits(request.prompt.length, info);
  return request;
}

export function toGenerateRequest(tokens: unknown, options: unknown, info: Room): CheckedRequest {
  const given = check.fields('options', options, GENERATE_FIELDS);
  const request = toRequest(tokens, given, info);
  // The last token of the output is never fed back, so it needs neither a position nor room.
  const roomIn = (length: number) => Math.max(1, length - request.prompt.length + 1);
  const { maxTokens = roomIn(Math.min(info.contextLength, info.cacheLength)), stopTokens = [] } = given;
  const { speculate = true, prediction = [] } = given;
  const generation = {
    maxTokens: check.integer('maxTokens', maxTokens, 1, roomIn(info.contextLength)),
    stopTokens: integersUpTo('stopTokens', stopTokens, info.vocabSize - 1),
    sampling: toSampling(given, info.vocabSize),
    grammar: toGrammar(given.grammar),
    logprobs: given.logprobs === undefined ? undefined : check.integer('logprobs', given.logprobs, 0, 20),
    speculate: check.boolean('speculate', speculate),
    prediction: integersUpTo('prediction', prediction, info.vocabSize - 1).slice(0, PREDICTED_TOKENS),
  };
  if (generation.grammar !== undefined && generation.stopTokens.length === 0)
    throw check.wrongValue('stopTokens', 'given with a grammar, which has to end', stopTokens);
  checkFits(request.prompt.length + generation.maxTokens - 1, info);
  return { ...request, generation };
}
