// Reads a Responses request.
import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import type { ChatRequest } from '../../chat/index.js';
import { invalid } from '../errors.js';
import { COUNT, commonOptions, fields, hints, list, oneOf, only, optional, stringOrList } from '../fields.js';
import type { Adapter } from '../protocol.js';
import { ANY_OBJECT, allowOnly, EFFORT, effortOptions, OPENAI, SCHEMA, TOOL_MODE, toTool } from './common.js';
import { ITEM, toMessages } from './responses-input.js';
import { callNamer, TOOLS } from './responses-tools.js';
import { type OutputItem, ResponseWriter } from './responses-writer.js';

const RECENT_CHARACTERS = 2 ** 23;

const NAMED = fields({ type: z.literal('function'), name: z.string() });
const TOOL_CHOICE = z.preprocess(
  (choice) => (typeof choice === 'string' ? { type: choice } : choice),
  oneOf('type', [
    fields({ type: TOOL_MODE }),
    NAMED,
    fields({ type: z.literal('allowed_tools'), mode: TOOL_MODE, tools: list(NAMED) }),
  ]),
);
const FORMAT = oneOf('type', [
  fields({ type: z.enum(['text', 'json_object']) }),
  fields({ type: z.literal('json_schema'), ...SCHEMA }),
]).transform((format) => {
  if (format.type === 'json_schema') return format.schema ?? ANY_OBJECT;
  return format.type === 'json_object' ? ANY_OBJECT : undefined;
});
const STATE = optional(z.never('is not supported, since no conversation is kept; send all of it as input'));

const REQUEST = fields({
  ...OPENAI,
  instructions: optional(z.string()),
  input: stringOrList(ITEM, (content) => ({ role: 'user', content })),
  tools: optional(TOOLS),
  tool_choice: optional(TOOL_CHOICE),
  text: optional(fields({ format: optional(FORMAT), ...hints('verbosity') })),
  reasoning: optional(
    fields({ effort: optional(EFFORT), ...hints('summary', 'generate_summary', 'context', 'mode') }),
  ),
  max_output_tokens: optional(COUNT),
  include: optional(list(z.string())),
  previous_response_id: STATE,
  conversation: STATE,
  background: only(false),
  ...hints('stream_options', 'truncation', 'max_tool_calls', 'client_metadata'),
});

function toolOptions({ tools: listed, tool_choice: choice }: z.output<typeof REQUEST>): Partial<ChatRequest> {
  const tools = listed?.map(toTool);
  if (choice?.type === 'function') return { tools, toolChoice: { name: choice.name } };
  if (choice?.type !== 'allowed_tools') return { tools, toolChoice: choice?.type };
  return {
    tools: allowOnly(
      tools,
      choice.tools.map(({ name }) => name),
    ),
    toolChoice: choice.mode,
  };
}

/** A response repeats its request's settings, as they were given or with their defaults. */
function echo(given: Record<string, unknown>, { temperature, topP }: ChatRequest): object {
  const defaults = {
    instructions: null,
    max_output_tokens: null,
    metadata: {},
    parallel_tool_calls: true,
    reasoning: null,
    temperature,
    text: { format: { type: 'text' } },
    tool_choice: 'auto',
    tools: [],
    top_p: topP,
  };
  return Object.fromEntries(Object.entries(defaults).map(([name, value]) => [name, given[name] ?? value]));
}

const withoutLogprobs = (field: string, value: unknown) => (field === 'logprobs' ? undefined : value);

/**
 * No conversation is kept. But unless told `store: false`, Vercel's `ai` sends a reply's items back by their ids
 * alone, so the latest items are remembered, each for its own scope.
 */
export function createResponses(): Adapter {
  const recent = new LRUCache<string, string>({
    maxSize: RECENT_CHARACTERS,
    sizeCalculation: (item, key) => item.length + key.length,
  });
  return (given, { model, scopeOf, complete }) => {
    const body = REQUEST.parse(given);
    const scope = scopeOf(body.cache_salt);
    const keyOf = (id: string) => JSON.stringify([scope, id]);
    let recalled = 0;
    const messages = toMessages(body.input, (id) => {
      const item = recent.get(keyOf(id)) ?? 'null';
      recalled += item.length;
      // Only a request that names an item again and again can ask for more than is kept.
      if (recalled > RECENT_CHARACTERS)
        throw invalid('input', `refers to over ${RECENT_CHARACTERS} characters of items`);
      return JSON.parse(item);
    });
    if (messages.length === 0) throw invalid('input', 'expected at least one message');
    if (body.instructions) messages.unshift({ role: 'system', content: body.instructions });
    const remember = (item: OutputItem) => {
      if (body.store !== false) recent.set(keyOf(item.id), JSON.stringify(item, withoutLogprobs));
    };
    const { top_logprobs: top = 0 } = body;
    const request: ChatRequest = {
      ...commonOptions(body),
      ...toolOptions(body),
      ...effortOptions(body.reasoning?.effort),
      messages,
      parallelToolCalls: body.parallel_tool_calls,
      schema: body.text?.format,
      maxTokens: body.max_output_tokens,
      logprobs: top > 0 || body.include?.includes('message.output_text.logprobs') ? top : undefined,
    };
    const settings = { ...echo(given as Record<string, unknown>, complete(request)), model };
    return {
      request,
      streamed: body.stream ?? false,
      writer: new ResponseWriter(settings, callNamer(body.tools), remember),
    };
  };
}
