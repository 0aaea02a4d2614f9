// Reads a Chat Completions request.
import { z } from 'zod';
import type { ChatRequest, Message } from '../../chat/index.js';
import { takePrefill, unreadable } from '../conversation.js';
import { invalid } from '../errors.js';
import {
  COUNT,
  commonOptions,
  fields,
  hints,
  JSON_OBJECT,
  LLAMA_SERVER,
  list,
  oneOf,
  only,
  optional,
  STOP_STRINGS,
  stringOrList,
  tokenLimit,
} from '../fields.js';
import { toolList } from '../hosted-tools.js';
import type { Adapter } from '../protocol.js';
import {
  ANY_OBJECT,
  allowOnly,
  FUNCTION,
  OPENAI,
  SCHEMA,
  STREAM_OPTIONS,
  TOOL_MODE,
  toTool,
} from './common.js';
import { CompletionWriter } from './completions-writer.js';
import { THINKING, thinkingOptions } from './thinking.js';

const asPart = (text: string) => ({ type: 'text', text });
const TEXT_PART = fields({
  type: z.literal('text'),
  text: z.string(),
  ...hints('cache_control', 'prompt_cache_breakpoint'),
});
const PART = oneOf('type', [
  TEXT_PART,
  fields({ type: z.literal('refusal'), refusal: z.string() }),
]).transform((part) => (part.type === 'text' ? part.text : part.refusal));
const CONTENT = stringOrList(PART, asPart).transform((parts) => parts.join(''));
const RESULT = stringOrList(
  oneOf('type', [TEXT_PART, unreadable('image_url', 'An image'), unreadable('file', 'A file')]),
  asPart,
).transform((parts) => parts.map(({ text }) => text).join(''));
const SPEECH = { content: optional(CONTENT), name: optional(z.string()), ...hints('cache_control') };

// Clients add to the replies that they send back: `openai` what it has parsed, and LiteLLM `provider_specific_fields`.
const TOOL_CALL = fields({
  id: z.string(),
  type: only('function'),
  function: fields({ name: z.string(), arguments: z.string(), ...hints('parsed_arguments') }),
  ...hints('index', 'caller'),
}).transform(({ id, function: call }) => ({ id, name: call.name, arguments: call.arguments }));

const MESSAGE = oneOf('role', [
  fields({ role: z.enum(['system', 'developer', 'user']), ...SPEECH }),
  fields({
    role: z.literal('tool'),
    ...SPEECH,
    content: optional(RESULT),
    tool_call_id: optional(z.string()),
  }),
  fields({
    role: z.literal('assistant'),
    ...SPEECH,
    refusal: optional(z.string()),
    reasoning_content: optional(z.string()),
    reasoning: optional(z.string()),
    tool_calls: optional(list(TOOL_CALL)),
    ...hints('parsed', 'annotations', 'provider_specific_fields'),
  }),
]).transform((message): Message => {
  const { role, content = '', name } = message;
  if (role === 'tool') return { role, content, name, toolCallId: message.tool_call_id };
  if (role !== 'assistant') return { role, content, name };
  const { refusal = '', reasoning, reasoning_content = reasoning, tool_calls } = message;
  return { role, content: content + refusal, name, reasoning: reasoning_content, toolCalls: tool_calls };
});

const TOOL = oneOf('type', [
  fields({
    type: z.literal('function'),
    function: fields(FUNCTION),
    ...hints('cache_control', 'allowed_callers'),
  }),
]).transform((tool) => toTool(tool.function));
const NAMED = fields({ type: z.literal('function'), function: z.object({ name: z.string() }) });
const TOOL_CHOICE = z.preprocess(
  (choice) => (typeof choice === 'string' ? { type: choice } : choice),
  oneOf('type', [
    fields({ type: TOOL_MODE }),
    NAMED,
    fields({
      type: z.literal('allowed_tools'),
      allowed_tools: fields({ mode: TOOL_MODE, tools: list(NAMED) }),
    }),
  ]),
);
const FORMAT = oneOf('type', [
  fields({ type: z.literal('text') }),
  // llama-server takes a schema here too.
  fields({ type: z.literal('json_object'), schema: optional(JSON_OBJECT) }),
  fields({ type: z.literal('json_schema'), json_schema: fields(SCHEMA) }),
]).transform((format) => {
  if (format.type === 'json_schema') return format.json_schema.schema ?? ANY_OBJECT;
  return format.type === 'json_object' ? (format.schema ?? ANY_OBJECT) : undefined;
});
// It is only a hint, so one of another form is ignored.
const PREDICTION = z
  .object({ content: CONTENT })
  .transform(({ content }) => content)
  .catch('');
const MAX_TOKENS = tokenLimit(1);

const REQUEST = fields({
  ...OPENAI,
  ...THINKING,
  ...LLAMA_SERVER,
  messages: list(MESSAGE).refine((messages) => messages.length > 0, 'expected at least one message'),
  tools: optional(toolList(TOOL)),
  tool_choice: optional(TOOL_CHOICE),
  response_format: optional(FORMAT),
  max_tokens: MAX_TOKENS,
  n_predict: MAX_TOKENS,
  max_completion_tokens: MAX_TOKENS,
  stop: optional(STOP_STRINGS),
  n: optional(COUNT.max(128)),
  logprobs: optional(z.boolean()),
  stream_options: STREAM_OPTIONS,
  modalities: optional(list(only('text'))),
  function_call: only('none', 'auto'),
  prediction: optional(PREDICTION),
  // These two are vLLM's.
  continue_final_message: optional(z.boolean()),
  add_generation_prompt: optional(z.boolean()),
  ...hints('verbosity', 'keep_alive'),
});

/** Takes the last message off the list if the reply is to continue it. */
function prefillOf(body: z.output<typeof REQUEST>): string | undefined {
  const { messages, continue_final_message: continues = false } = body;
  if (body.add_generation_prompt === continues)
    throw invalid('add_generation_prompt', 'must be false with continue_final_message, and true without');
  if (!continues) return undefined;
  if (messages.at(-1)?.role !== 'assistant')
    throw invalid('continue_final_message', "the last message must be the assistant's");
  return takePrefill(messages);
}

function toolOptions({ tools, tool_choice: choice }: z.output<typeof REQUEST>): Partial<ChatRequest> {
  if (choice?.type === 'function') return { tools, toolChoice: { name: choice.function.name } };
  if (choice?.type !== 'allowed_tools') return { tools, toolChoice: choice?.type };
  const names = choice.allowed_tools.tools.map((tool) => tool.function.name);
  return { tools: allowOnly(tools, names), toolChoice: choice.allowed_tools.mode };
}

export const completions: Adapter = (given, { model }) => {
  const body = REQUEST.parse(given);
  const { n = 1, top_logprobs: top = 0 } = body;
  const logprobs = body.logprobs || top > 0;
  return {
    request: {
      ...commonOptions(body),
      ...toolOptions(body),
      ...thinkingOptions(body),
      prefill: prefillOf(body),
      messages: body.messages,
      parallelToolCalls: body.parallel_tool_calls,
      schema: body.response_format,
      maxTokens: body.n_predict ?? body.max_completion_tokens ?? body.max_tokens,
      repetitionPenalty: body.repetition_penalty ?? body.repeat_penalty,
      prediction: body.prediction,
      stop: body.stop,
      n,
      logprobs: logprobs ? top : undefined,
    },
    streamed: body.stream ?? false,
    writer: new CompletionWriter({
      model,
      n,
      logprobs,
      streamed: body.stream ?? false,
      usageChunk: body.stream_options?.include_usage ?? false,
    }),
  };
};
