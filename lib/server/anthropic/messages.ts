// Reads an Anthropic Messages request.
import { z } from 'zod';
import type { Message, Tool } from '../../chat/index.js';
import { takePrefill, unreadable } from '../conversation.js';
import { invalid } from '../errors.js';
import {
  COMMON,
  COUNT,
  commonOptions,
  fields,
  hints,
  JSON_OBJECT,
  joinParts,
  list,
  oneOf,
  only,
  optional,
  STOP_STRINGS,
  stringOrList,
} from '../fields.js';
import { hostedIn, toolList } from '../hosted-tools.js';
import type { Adapter } from '../protocol.js';
import { MessageWriter } from './messages-writer.js';

// Every prefix is cached anyway, so `cache_control` breakpoints are ignored.
const CACHED = hints('cache_control');
const asBlock = (text: string) => ({ type: 'text', text });

const TEXT_BLOCK = fields({
  type: z.literal('text'),
  text: z.string(),
  ...CACHED,
  ...hints('citations', 'parsed_output'),
});
const TEXT = stringOrList(oneOf('type', [TEXT_BLOCK]), asBlock).transform(joinParts);
// The model is shown every tool, deferred or not, so one that a search has found needs only naming.
const TOOL_REFERENCE = fields({
  type: z.literal('tool_reference'),
  tool_name: z.string(),
  ...CACHED,
}).transform(({ tool_name }) => ({ text: `The tool ${tool_name} is available.` }));
const RESULT = stringOrList(
  oneOf('type', [
    TEXT_BLOCK,
    TOOL_REFERENCE,
    unreadable('image', 'An image'),
    unreadable('document', 'A file'),
  ]),
  asBlock,
).transform(joinParts);
const USER_BLOCK = oneOf('type', [
  TEXT_BLOCK,
  fields({
    type: z.literal('tool_result'),
    tool_use_id: z.string(),
    content: optional(RESULT),
    is_error: optional(z.boolean()),
    ...CACHED,
    ...hints('status'),
  }),
]);
const ASSISTANT_BLOCK = oneOf('type', [
  TEXT_BLOCK,
  fields({ type: z.literal('thinking'), thinking: z.string(), ...CACHED, ...hints('signature') }),
  // Only Anthropic can read it.
  fields({ type: z.literal('redacted_thinking'), ...CACHED, ...hints('data') }),
  fields({
    type: z.literal('tool_use'),
    id: z.string(),
    name: z.string(),
    input: JSON_OBJECT,
    ...CACHED,
    ...hints('caller'),
  }),
]);

/** Templates have a message for each tool's result, and no flag for one that failed. */
function fromUser(blocks: z.output<typeof USER_BLOCK>[]): Message[] {
  const results = blocks
    .filter((block) => block.type === 'tool_result')
    .map(
      ({ tool_use_id, content = '', is_error }): Message => ({
        role: 'tool',
        toolCallId: tool_use_id,
        content: is_error ? `Error: ${content}` : content,
      }),
    );
  const texts = blocks.filter((block) => block.type === 'text');
  return texts.length === 0 && results.length > 0
    ? results
    : [...results, { role: 'user', content: joinParts(texts) }];
}

/** A reply's blocks are pieces of what the model wrote, so nothing goes between them. */
function fromAssistant(blocks: z.output<typeof ASSISTANT_BLOCK>[]): Message {
  return {
    role: 'assistant',
    content: blocks.map((block) => (block.type === 'text' ? block.text : '')).join(''),
    reasoning: blocks.map((block) => (block.type === 'thinking' ? block.thinking : '')).join('') || undefined,
    toolCalls: blocks
      .filter((block) => block.type === 'tool_use')
      .map(({ id, name, input }) => ({ id, name, arguments: JSON.stringify(input) })),
  };
}

const MESSAGE = oneOf('role', [
  fields({ role: z.literal('user'), content: stringOrList(USER_BLOCK, asBlock) }),
  fields({ role: z.literal('assistant'), content: stringOrList(ASSISTANT_BLOCK, asBlock) }),
  fields({ role: z.literal('system'), content: TEXT }),
]).transform(({ role, content }): Message[] => {
  if (role === 'user') return fromUser(content);
  return [role === 'assistant' ? fromAssistant(content) : { role, content }];
});

// Only Anthropic's own tools, such as web search, need a type.
const TOOL = oneOf('type', [
  fields({
    type: z.literal('custom').nullish(),
    name: z.string().min(1),
    description: optional(z.string()),
    input_schema: JSON_OBJECT,
    input_examples: optional(list(JSON_OBJECT)),
    ...hints('strict', 'defer_loading', 'eager_input_streaming', 'allowed_callers', 'cache_control'),
  }),
]).transform(({ name, description, input_schema, input_examples = [] }): Tool => {
  const examples = input_examples.map((example) => `\nExample input: ${JSON.stringify(example)}`);
  return {
    name,
    description: (description ?? '') + examples.join('') || undefined,
    parameters: input_schema,
  };
});

const ONE_CALL = { disable_parallel_tool_use: optional(z.boolean()) };
const TOOL_CHOICE = oneOf('type', [
  fields({ type: z.enum(['auto', 'any', 'none']), ...ONE_CALL }),
  fields({ type: z.literal('tool'), name: z.string(), ...ONE_CALL }),
]);
const MODES = { auto: 'auto', any: 'required', none: 'none' } as const;
const FORMAT = oneOf('type', [fields({ type: z.literal('json_schema'), schema: JSON_OBJECT })]);
const THINKING = fields({ type: z.string(), ...hints('budget_tokens', 'display') });
// Claude Code asks for an edit that keeps everything.
const EDIT = oneOf('type', [fields({ type: z.literal('clear_thinking_20251015'), keep: only('all') })]);

const REQUEST = fields({
  ...COMMON,
  system: optional(TEXT),
  messages: list(MESSAGE).refine((messages) => messages.length > 0, 'expected at least one message'),
  tools: optional(toolList(TOOL)),
  tool_choice: optional(TOOL_CHOICE),
  thinking: optional(THINKING),
  output_config: optional(
    fields({ format: optional(FORMAT), effort: optional(z.string()), ...hints('task_budget') }),
  ),
  output_format: optional(FORMAT),
  context_management: optional(fields({ edits: optional(list(EDIT)) })),
  max_tokens: optional(COUNT),
  stop_sequences: optional(STOP_STRINGS),
  ...hints('cache_control', 'speed', 'inference_geo', 'diagnostics'),
});

function read(given: unknown) {
  const body = REQUEST.parse(given);
  const { system, tool_choice: choice, thinking } = body;
  if (choice?.type === 'tool' && hostedIn(given).some(({ name }) => name === choice.name))
    throw invalid('tool_choice', 'names a hosted tool, and this server runs none');
  const messages = body.messages.flat();
  if (system) messages.unshift({ role: 'system', content: system });
  const prefill = takePrefill(messages);
  const request = {
    ...commonOptions(body),
    messages,
    prefill,
    tools: body.tools,
    toolChoice: choice && (choice.type === 'tool' ? { name: choice.name } : MODES[choice.type]),
    parallelToolCalls: !choice?.disable_parallel_tool_use,
    schema: (body.output_config?.format ?? body.output_format)?.schema,
    thinking: thinking && thinking.type !== 'disabled',
    reasoningEffort: body.output_config?.effort,
    maxTokens: body.max_tokens,
    stop: body.stop_sequences,
  };
  return { request, streamed: body.stream ?? false };
}

export const readCountTokens = (given: unknown) => read(given).request;

export const messages: Adapter = (given, { model }) => ({ ...read(given), writer: new MessageWriter(model) });
