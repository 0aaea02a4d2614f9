// Turns the tokens of one of a reply's `n` choices into events.
import { randomUUID } from 'node:crypto';
import type { Generation, Logprobs, Tokenizer } from '../model/index.js';
import type { Parsed, ReplyParser } from './parser.js';
import type { TokenRoles } from './prompt-thread.js';
import type { ChatEvent, SampledLogprob, TokenLogprob, Usage } from './types.js';

export interface ChoiceContext extends Pick<TokenRoles, 'skippedTokens'> {
  tokenizer: Tokenizer;
  /** Whether the first token starts with a space that is no part of the text. */
  dropsSpace: boolean;
  usage: Usage;
  remember(tokens: number[]): void;
}

function describe(tokenizer: Tokenizer, token: number, { logprob, top }: Logprobs): SampledLogprob {
  const named = (entry: { token: number; logprob: number }): TokenLogprob => ({
    text: tokenizer.decode([entry.token]),
    bytes: [...tokenizer.piece(entry.token)],
    logprob: entry.logprob,
  });
  return { ...named({ token, logprob }), top: top.map(named) };
}

/** The tokens that end before the stop string. The client gets no more than those. */
function beforeStop(tokenizer: Tokenizer, tokens: number[], stop: string): number[] {
  let kept = tokens.length;
  while (kept > 0 && !tokenizer.decode(tokens.slice(kept)).includes(stop)) kept--;
  return tokens.slice(0, kept);
}

export async function* readChoice(
  choice: number,
  generation: Generation,
  parser: ReplyParser,
  { tokenizer, skippedTokens, dropsSpace, usage, remember }: ChoiceContext,
): AsyncGenerator<ChatEvent> {
  const named = (event: Parsed): ChatEvent =>
    event.type === 'toolCall'
      ? { ...event, choice, id: `call_${randomUUID().replaceAll('-', '')}` }
      : { ...event, choice };
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
  const tokens: number[] = [];
  try {
    for await (const token of generation) {
      tokens.push(token);
      usage.completionTokens++;
      if (generation.logprobs)
        yield { type: 'logprob', choice, logprob: describe(tokenizer, token, generation.logprobs) };
      const text = skippedTokens.has(token) ? '' : decoder.decode(tokenizer.piece(token), { stream: true });
      const events = parser.push(dropsSpace && tokens.length === 1 ? text.replace(/^ /, '') : text);
      if (parser.isReasoning || events.some(({ type }) => type === 'reasoning')) usage.reasoningTokens++;
      yield* events.map(named);
      if (parser.done) break;
    }
  } finally {
    // Remembered even after an abort, since a client may send the partial reply back in its next request.
    if (tokens.length > 0) remember(parser.stop ? beforeStop(tokenizer, tokens, parser.stop) : tokens);
  }
  const isCut = !parser.done && generation.finishReason === 'length';
  yield* [...parser.push(decoder.decode()), ...parser.end()].map(named);
  const { stop, calls } = parser;
  yield {
    type: 'finish',
    choice,
    reason: isCut ? 'length' : calls > 0 ? 'toolCalls' : 'stop',
    ...(stop && { stop }),
  };
}
