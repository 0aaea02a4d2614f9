// The ways in which clients of OpenAI's routes say whether to think, and how hard.
import { z } from 'zod';
import type { ChatRequest } from '../../chat/index.js';
import { fields, hints, optional } from '../fields.js';

const EFFORT = z.enum(['none', 'minimal', 'low', 'medium', 'high', 'xhigh', 'max']);

export const THINKING = {
  reasoning_effort: optional(EFFORT),
  // As Responses and OpenRouter have it.
  reasoning: optional(
    fields({
      effort: optional(EFFORT),
      enabled: optional(z.boolean()),
      ...hints('summary', 'generate_summary', 'context', 'mode', 'max_tokens', 'exclude'),
    }),
  ),
  // Qwen's.
  enable_thinking: optional(z.boolean()),
  // Anthropic's, which DeepSeek and Z.ai have taken over.
  thinking: optional(
    fields({
      type: z.enum(['enabled', 'adaptive', 'disabled']),
      ...hints('budget_tokens', 'display', 'clear_thinking'),
    }),
  ),
  // Ollama's.
  think: optional(z.union([z.boolean(), EFFORT], 'expected true, false or an effort')),
};

/** If they disagree, thinking is off. */
export function thinkingOptions(body: z.output<z.ZodObject<typeof THINKING>>): Partial<ChatRequest> {
  const { reasoning, thinking, think } = body;
  const said = [
    body.reasoning_effort,
    reasoning?.effort,
    reasoning?.enabled,
    body.enable_thinking,
    thinking && thinking.type !== 'disabled',
    think,
  ];
  if (said.includes(false) || said.includes('none')) return { thinking: false };
  return {
    thinking: said.includes(true) || undefined,
    reasoningEffort: said.find((value) => typeof value === 'string'),
  };
}
