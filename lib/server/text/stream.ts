// Runs a request that has no template: each of its prompts, with each of their choices.
import { setMaxListeners } from 'node:events';
import { BAN_BIAS } from '../../chat/defaults.js';
import type { Usage } from '../../chat/index.js';
import { merge } from '../../chat/stream.js';
import type { Reuse } from '../../index.js';
import type { GenerateOptions, Generation, Model } from '../../model/index.js';
import type { ReplyStream } from '../protocol.js';
import { readChoice } from './choice.js';
import type { TokenPrompt } from './gap.js';
import { toTokens } from './prompt.js';
import type { TextRequest } from './types.js';
import { vocabularyOf } from './vocabulary.js';

/** Each choice's seed is this far from the last, towards zero and past it, so that it stays a safe integer. */
const SEED_STRIDE = 2 ** 32;

const sum = (counts: readonly number[]) => counts.reduce((total, count) => total + count, 0);

/** The counts of all prompts so far, with the reason of the first. */
function totalReuse(generations: readonly Generation[]): Reuse | undefined {
  const each = generations.flatMap(({ reuse }) => reuse ?? []);
  const total = (name: 'matched' | 'reused' | 'shifted') => sum(each.map((reuse) => reuse[name]));
  return (
    each[0] && { ...each[0], matched: total('matched'), reused: total('reused'), shifted: total('shifted') }
  );
}

function optionsOf(request: TextRequest, stopTokens: readonly number[]): GenerateOptions {
  const { temperature, topK, topP, minP, repetitionPenalty, presencePenalty, frequencyPenalty } = request;
  const { logprobs, speculate, scope, shift } = request;
  const bans = request.neverEnds ? stopTokens.map((token) => [token, BAN_BIAS]) : [];
  return {
    ...{ temperature, topK, topP, minP, repetitionPenalty, presencePenalty, frequencyPenalty },
    ...{ logprobs, speculate, scope, shift, stopTokens },
    logitBias: { ...request.logitBias, ...Object.fromEntries(bans) },
  };
}

/** Resolves once the request is in the model's queue, so a refusal rejects here. Its events are `TextEvent`s. */
export async function streamText(model: Model, request: TextRequest): Promise<ReplyStream> {
  const { n, seed, signal, maxTokens = Infinity } = request;
  const { contextLength, cacheLength, maxSequences } = model.info;
  const limit = Math.min(contextLength, cacheLength);
  const vocabulary = await vocabularyOf(model);
  const prompts: TokenPrompt[] = [];
  for (const prompt of request.prompts)
    prompts.push(await toTokens(prompt, { vocabulary, limit, signal }, maxTokens));

  const group = new AbortController();
  setMaxListeners(0, group.signal);
  if (signal?.aborted) group.abort();
  signal?.addEventListener('abort', () => group.abort(), { signal: group.signal });
  const options = optionsOf(request, vocabulary.stopTokens);
  const usage: Usage = {
    promptTokens: sum(prompts.map(({ tokens }) => tokens.length)),
    cachedTokens: 0,
    completionTokens: 0,
    reasoningTokens: 0,
    draftedTokens: 0,
    acceptedTokens: 0,
  };
  /** Of each prompt that has started, its first choice, which is the one that computes it. */
  const firsts: Generation[] = [];
  const generate = ({ tokens, checkpoints }: TokenPrompt, rank: number) => {
    const generation = model.generateIn(group, tokens, {
      ...options,
      checkpoints,
      seed: seed === undefined ? undefined : seed + (seed > 0 ? -rank : rank) * SEED_STRIDE,
      maxTokens: Math.max(1, Math.min(maxTokens, limit - tokens.length + 1)),
      signal: group.signal,
    });
    if (rank === 0) firsts.push(generation);
    return generation;
  };
  const choices = prompts.flatMap((prompt, index) =>
    Array.from({ length: n }, (_, rank) => {
      const { isTrimmed } = prompt;
      const source = { choice: index * n + rank, isTrimmed, generate: () => generate(prompt, rank) };
      return readChoice(source, request, vocabulary, usage);
    }),
  );
  const events = await merge(choices, maxSequences, () => group.abort());
  return {
    get usage() {
      const { reused = 0, shifted = 0 } = totalReuse(firsts) ?? {};
      return { ...usage, cachedTokens: reused + shifted };
    },
    get reuse() {
      return totalReuse(firsts);
    },
    get prefilled() {
      return sum(firsts.map(({ prefilled }) => prefilled));
    },
    // An editor changes the middle of its prompt all the time, so that is nothing to warn of.
    miss: undefined,
    [Symbol.asyncIterator]: () => events,
  };
}
