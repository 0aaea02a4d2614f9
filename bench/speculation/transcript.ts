// Reads a session of the pi coding agent as tokens, in ChatML with calls in Qwen 3.5's form.
import { readFileSync } from 'node:fs';
import { z } from 'zod';
import type { Tokenizer } from '../../lib/gguf/index.js';

const Part = z.object({
  text: z.string().optional(),
  thinking: z.string().optional(),
  name: z.string().optional(),
  arguments: z.record(z.string(), z.unknown()).default({}),
});
const Line = z.object({
  message: z.object({ role: z.string(), content: z.array(Part).default([]) }).optional(),
});

function textOf({ text = '', thinking, name, arguments: given }: z.output<typeof Part>): string {
  if (thinking !== undefined) return `<think>\n${thinking}\n</think>`;
  if (name === undefined) return text;
  const parameters = Object.entries(given).map(
    ([key, value]) =>
      `<parameter=${key}>\n${typeof value === 'string' ? value : JSON.stringify(value)}\n</parameter>\n`,
  );
  return `<tool_call>\n<function=${name}>\n${parameters.join('')}</function>\n</tool_call>`;
}

export interface Transcript {
  /** Numbered in order of first use, so that they fit a small vocabulary. */
  tokens: number[];
  distinct: number;
  /** The places of the tokens that the model wrote. */
  written: number[];
}

export async function readTranscript(path: string, tokenizer: Tokenizer): Promise<Transcript> {
  const numbers = new Map<number, number>();
  const [tokens, written]: [number[], number[]] = [[], []];
  const add = async (text: string, isWritten = false) => {
    for (const token of await tokenizer.encode(text)) {
      if (!numbers.has(token)) numbers.set(token, numbers.size);
      if (isWritten) written.push(tokens.length);
      tokens.push(numbers.get(token) as number);
    }
  };
  for (const line of readFileSync(path, 'utf8').split('\n').filter(Boolean)) {
    const { role, content = [] } = Line.parse(JSON.parse(line)).message ?? {};
    if (content.length === 0) continue;
    const text = content.map(textOf).join('\n\n');
    await add(`<|im_start|>${role === 'assistant' ? role : 'user'}\n`);
    await add(
      role === 'toolResult' ? `<tool_response>\n${text}\n</tool_response>` : text,
      role === 'assistant',
    );
    await add('<|im_end|>\n');
  }
  return { tokens, distinct: numbers.size, written };
}
