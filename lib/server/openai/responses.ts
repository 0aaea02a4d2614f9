// Reads a Responses request.
import { z } from 'zod';
import type { ChatRequest } from '../../chat/index.js';
import { invalid } from '../errors.js';
import { COUNT, commonOptions, fields, hints, list, oneOf, only, optional, stringOrList } from '../fields.js';
import { toolList } from '../hosted-tools.js';
import type { Adapter } from '../protocol.js';
import { ANY_OBJECT, allowOnly, OPENAI, SCHEMA, TOOL_MODE, toTool } from './common.js';
import { ITEM, toMessages } from './responses-input.js';
import type { KeptItems } from './responses-items.js';
import { callNamer, TOOLS } from './responses-tools.js';
import { type OutputItem, ResponseWriter } from './responses-writer.js';
import { THINKING, thinkingOptions } from './thinking.js';

const NAMED = fields({ type: z.enum(['function', 'custom']), name: z.string() });
const TOOL_CHOICE = z.preprocess(
  (choice) => (typeof choice === 'string' ? { type: choice } : choice),
  oneOf('type', [
    fields({ type: TOOL_MODE }),
    NAMED,
    fields({ type: z.literal('allowed_tools'), mode: TOOL_MODE, tools: toolList(NAMED) }),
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
  ...THINKING,
  instructions: optional(z.string()),
  input: stringOrList(ITEM, (content) => ({ role: 'user', content })),
  tools: optional(TOOLS),
  tool_choice: optional(TOOL_CHOICE),
  text: optional(fields({ format: optional(FORMAT), ...hints('verbosity') })),
  max_output_tokens: optional(COUNT),
  include: optional(list(z.string())),
  previous_response_id: STATE,
  conversation: STATE,
  background: only(false),
  ...hints('stream_options', 'truncation', 'max_tool_calls', 'client_metadata'),
});

function toolOptions({ tools: listed, tool_choice: choice }: z.output<typeof REQUEST>): Partial<ChatRequest> {
  const tools = listed?.map(toTool);
  if (choice && 'name' in choice) return { tools, toolChoice: { name: choice.name } };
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

export function createResponses(items: KeptItems): Adapter {
  return async (given, { model, scopeOf, complete, signal }) => {
    const body = REQUEST.parse(given);
    const scope = scopeOf(body.cache_salt);
    const ids = body.input.flatMap((item) => (item.type === 'item_reference' ? item.id : []));
    const recalled = await items.recall(scope, ids, signal);
    const messages = toMessages(body.input, (id) => JSON.parse(recalled.get(id) ?? 'null'));
    if (messages.length === 0) throw invalid('input', 'expected at least one message');
    if (body.instructions) messages.unshift({ role: 'system', content: body.instructions });
    const remember = (item: OutputItem) => {
      if (body.store !== false) items.keep(scope, item);
    };
    const { top_logprobs: top = 0 } = body;
    const request: ChatRequest = {
      ...commonOptions(body),
      ...toolOptions(body),
      ...thinkingOptions(body),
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
