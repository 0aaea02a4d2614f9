// What the protocols' readers of messages share.
import { z } from 'zod';
import type { Message } from '../chat/index.js';
import { invalid } from './errors.js';

/**
 * A part of a tool's result that is no text, such as a screenshot. The client would send it with every later turn,
 * so refusing it would end the conversation. It becomes a note for the model.
 */
export function unreadable<const Type extends string>(type: Type, what: 'An image' | 'A file') {
  const text = `[${what} was left out here, since this model reads only text.]`;
  return z.object({ type: z.literal(type) }).transform(() => ({ text }));
}

/** A last message from the assistant is the start of the reply, and is taken off the list. */
export function takePrefill(messages: Message[]): string | undefined {
  const last = messages.at(-1);
  if (last?.role !== 'assistant') return undefined;
  if (last.reasoning || last.toolCalls?.length) throw invalid('messages', 'a prefill can have only text');
  messages.pop();
  return last.content || undefined;
}
