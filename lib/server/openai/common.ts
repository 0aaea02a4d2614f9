// What Chat Completions and Responses share.
import { z } from 'zod';
import type { ChatRequest, SampledLogprob, TokenLogprob, Tool } from '../../chat/index.js';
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
  ...hints('strict'),
};
export const SCHEMA = { schema: optional(JSON_OBJECT), ...hints('name', 'description', 'strict') };
export const ANY_OBJECT = { type: 'object' };
export const EFFORT = z.enum(['none', 'minimal', 'low', 'medium', 'high', 'xhigh', 'max']);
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

export function effortOptions(effort: z.output<typeof EFFORT> | undefined): Partial<ChatRequest> {
  return effort === 'none' ? { thinking: false } : { reasoningEffort: effort };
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
