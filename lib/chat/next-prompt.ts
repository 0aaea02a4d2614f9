// Many templates write a past reply otherwise than it was generated, as when they drop its reasoning. The next turn
// would then have to compute it again, so the model does that while it is idle.
import type { Expected } from '../model/protocol.js';
import type { Prompt } from './prompt.js';
import { commonLength } from './recent-prompts.js';
import { callsOf, type PromptRequest } from './request.js';
import type { AssistantMessage, Message } from './types.js';

/** Stands for whatever comes next. No token of it is computed. */
const ANY_TEXT = 'x';

/** The request that will probably follow the reply. */
export function nextRequest(request: PromptRequest, reply: AssistantMessage): PromptRequest {
  const { messages, prefill } = request;
  const earlier = messages.filter((message) => message.role === 'assistant');
  // A client that has sent back no reasoning so far will not send this one's.
  const sendsReasoning = earlier.length === 0 || earlier.some(({ reasoning }) => reasoning);
  const results = callsOf(reply).map(
    ({ id }): Message => ({ role: 'tool', content: ANY_TEXT, toolCallId: id }),
  );
  return {
    ...request,
    messages: [
      ...messages,
      { ...reply, content: prefill + reply.content, reasoning: sendsReasoning ? reply.reasoning : undefined },
      ...(results.length > 0 ? results : [{ role: 'user', content: ANY_TEXT } as const]),
    ],
    prefill: '',
    prediction: '',
    schema: undefined,
    required: [],
  };
}

/** `next` up to the end of the reply, which is its message `reply`, unless that only continues the computed tokens. */
export function rewritten(
  computed: Int32Array,
  next: Prompt,
  reply: number,
  scope: string,
): Expected | undefined {
  const end = next.ends.find(({ message }) => message === reply)?.length ?? 0;
  const divergesAt = commonLength(computed, next.tokens);
  if (divergesAt >= Math.min(computed.length, end)) return undefined;
  const checkpoints = next.ends.map(({ length }) => length).filter((length) => length <= end);
  return { tokens: next.tokens.slice(0, end), open: { scope, checkpoints }, divergesAt };
}
