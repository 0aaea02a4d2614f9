// The items of a Responses request, as messages.
import { z } from 'zod';
import type { AssistantMessage, Message, ToolCall } from '../../chat/index.js';
import { unreadable } from '../conversation.js';
import { invalid } from '../errors.js';
import { fields, hints, joinParts, list, oneOf, optional, stringOrList } from '../fields.js';
import { toArguments } from './free-form.js';
import { flatName } from './responses-tools.js';

const asPart = (text: string) => ({ type: 'input_text', text });
const TEXT_PART = fields({
  type: z.enum(['input_text', 'output_text', 'text', 'reasoning_text', 'summary_text']),
  text: z.string(),
  ...hints('annotations', 'logprobs', 'parsed', 'prompt_cache_breakpoint'),
});
const PART = oneOf('type', [
  TEXT_PART,
  fields({ type: z.literal('refusal'), refusal: z.string() }),
]).transform((part) => ({ text: part.type === 'refusal' ? part.refusal : part.text }));
const TEXT = stringOrList(PART, asPart).transform(joinParts);
const RESULT = stringOrList(
  oneOf('type', [TEXT_PART, unreadable('input_image', 'An image'), unreadable('input_file', 'A file')]),
  asPart,
).transform(joinParts);
const RECORD = hints('id', 'status');
const CALL = {
  call_id: z.string(),
  name: z.string(),
  namespace: optional(z.string()),
  ...RECORD,
  ...hints('caller'),
};

/** Only a message, or a reference, may leave its type out. */
function withType(item: unknown): unknown {
  if (typeof item !== 'object' || item === null || ('type' in item && item.type)) return item;
  return { ...item, type: 'role' in item ? 'message' : 'item_reference' };
}

export const ITEM = z.preprocess(
  withType,
  oneOf('type', [
    fields({
      type: z.literal('message'),
      role: z.enum(['system', 'developer', 'user', 'assistant']),
      content: TEXT,
      ...RECORD,
      ...hints('phase'),
    }),
    fields({
      type: z.literal('reasoning'),
      content: optional(TEXT),
      summary: optional(list(PART).transform(joinParts)),
      encrypted_content: optional(z.string()),
      ...RECORD,
    }),
    fields({
      type: z.literal('function_call'),
      ...CALL,
      arguments: z.string(),
      ...hints('parsed_arguments'),
    }),
    fields({ type: z.literal('custom_tool_call'), ...CALL, input: z.string() }),
    fields({
      type: z.enum(['function_call_output', 'custom_tool_call_output']),
      call_id: z.string(),
      output: RESULT,
      ...RECORD,
      ...hints('name', 'namespace', 'caller'),
    }),
    fields({ type: z.literal('item_reference'), id: z.string() }),
  ]),
);

type Item = z.output<typeof ITEM>;
type Reply = AssistantMessage & { toolCalls: ToolCall[] };

/** One reply is several items in a row: its reasoning, its text and its calls. */
export function toMessages(items: readonly Item[], recall: (id: string) => unknown): Message[] {
  const messages: Message[] = [];
  let reply: Reply | undefined;
  const startReply = (): Reply => {
    const started: Reply = { role: 'assistant', content: '', toolCalls: [] };
    messages.push(started);
    return started;
  };
  for (const [index, given] of items.entries()) {
    const item = given.type === 'item_reference' ? ITEM.safeParse(recall(given.id)).data : given;
    if (item === undefined || item.type === 'item_reference')
      throw invalid(`input.${index}.id`, 'this item is not kept here; send it in full, as with store: false');

    if (item.type === 'reasoning') {
      const reasoning = item.content || item.summary;
      if (!reasoning && item.encrypted_content)
        throw invalid(`input.${index}.encrypted_content`, "another server's reasoning cannot be read");
      if (!reasoning) continue;
      reply = Object.assign(startReply(), { reasoning });
    } else if (item.type === 'function_call' || item.type === 'custom_tool_call') {
      const json = item.type === 'function_call' ? item.arguments : toArguments(item.input);
      reply ??= startReply();
      reply.toolCalls.push({ id: item.call_id, name: flatName(item), arguments: json });
    } else if (item.type !== 'message') {
      messages.push({ role: 'tool', content: item.output, toolCallId: item.call_id });
      reply = undefined;
    } else if (item.role === 'assistant') {
      // Text that follows a call belongs to it, since the call's output has to come next.
      if (!reply || (reply.content !== '' && reply.toolCalls.length === 0)) reply = startReply();
      reply.content += item.content;
    } else {
      messages.push({ role: item.role, content: item.content });
      reply = undefined;
    }
  }
  return messages;
}
