// What OpenAI's routes share.
import { z } from 'zod';
import type { SampledLogprob, TokenLogprob, Tool, Usage } from '../../chat/index.js';
import { type Failure, invalid } from '../errors.js';
import { COMMON, hints, JSON_OBJECT, optional, TOP_LOGPROBS } from '../fields.js';

export const OPENAI = {
  ...COMMON,
  parallel_tool_calls: optional(z.boolean()),
  top_logprobs: optional(TOP_LOGPROBS),
  store: optional(z.boolean()),
  ...hints('user', 'safety_identifier', 'prompt_cache_key', 'prompt_cache_options', 'prompt_cache_retention'),
};

export const FUNCTION = {
  name: z.string().min(1),
  description: optional(z.string()),
  parameters: optional(JSON_OBJECT),
  ...hints('strict', 'allowed_callers'),
};
export const SCHEMA = { schema: optional(JSON_OBJECT), ...hints('name', 'description', 'strict') };
export const ANY_OBJECT = { type: 'object' };
export const STREAM_OPTIONS = optional(z.object({ include_usage: optional(z.boolean()) }));
export const TOOL_MODE = z.enum(['auto', 'none', 'required']);

export function toTool({ name, description, parameters }: Tool): Tool {
  return { name, description, parameters };
}

/** `allowed_tools`: the model is shown only those. */
export function allowOnly(tools: Tool[] | undefined, names: string[]): Tool[] {
  const allowed = new Set(names);
  const kept = tools?.filter(({ name }) => allowed.has(name)) ?? [];
  if (kept.length < allowed.size) throw invalid('tool_choice', 'allows a tool that is not in tools');
  return kept;
}

export function toLogprob({ top, ...sampled }: SampledLogprob) {
  const entry = ({ text, bytes, logprob }: TokenLogprob) => ({
    token: text,
    bytes,
    // JSON has no infinity, and this is OpenAI's stand-in.
    logprob: Math.max(logprob, -9999),
  });
  return { ...entry(sampled), top_logprobs: top.map(entry) };
}

export type Logprob = ReturnType<typeof toLogprob>;

export function errorBody({ status, code, message, param }: Failure) {
  return { error: { message, type: status < 500 ? 'invalid_request_error' : 'server_error', param, code } };
}

/** As both kinds of Completions have it. */
export function toUsage(usage: Usage) {
  const { promptTokens, cachedTokens, completionTokens, reasoningTokens, draftedTokens, acceptedTokens } =
    usage;
  return {
    prompt_tokens: promptTokens,
    completion_tokens: completionTokens,
    total_tokens: promptTokens + completionTokens,
    prompt_tokens_details: { cached_tokens: cachedTokens },
    completion_tokens_details: {
      reasoning_tokens: reasoningTokens,
      accepted_prediction_tokens: acceptedTokens,
      rejected_prediction_tokens: draftedTokens - acceptedTokens,
    },
  };
}
