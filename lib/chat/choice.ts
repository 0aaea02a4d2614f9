// Turns the tokens of one of a reply's `n` choices into events.
import { randomUUID } from 'node:crypto';
import type { Generation, Logprobs, Tokenizer } from '../model/index.js';
import type { Parsed, ReplyParser } from './parser.js';
import type { TokenRoles } from './prompt-thread.js';
import { addToMessage } from './stream.js';
import type { AssistantMessage, ChatEvent, SampledLogprob, TokenLogprob, Usage } from './types.js';

/** More than any token has. */
const STOP_SLACK_BYTES = 1024;

export interface ChoiceContext extends Pick<TokenRoles, 'skippedTokens'> {
  tokenizer: Tokenizer;
  /** Whether the first token starts with a space that is no part of the text. */
  dropsSpace: boolean;
  usage: Usage;
  generate(choice: number): Generation;
  newParser(): ReplyParser;
  /** Called with each choice's first token. */
  prefilled(): void;
  remember(tokens: number[]): void;
  /** Called for a choice that came to its own end, with the tokens that were remembered. */
  finished(message: AssistantMessage, tokens: number[]): void;
}

function describe(tokenizer: Tokenizer, token: number, { logprob, top }: Logprobs): SampledLogprob {
  const named = (entry: { token: number; logprob: number }): TokenLogprob => ({
    text: tokenizer.decode([entry.token]),
    bytes: [...tokenizer.piece(entry.token)],
    logprob: entry.logprob,
  });
  return { ...named({ token, logprob }), top: top.map(named) };
}

/** The tokens that end before the stop string, which the last one completed. The client gets no more than those. */
function beforeStop({ tokenizer, skippedTokens }: ChoiceContext, tokens: number[], stop: string): number[] {
  const wanted = Buffer.from(stop);
  let tail = Buffer.alloc(0);
  let kept = tokens.length;
  // The text may have had bytes that are no UTF-8, so the search also ends once it is well past the string's length.
  for (
    const most = 2 * wanted.length + STOP_SLACK_BYTES;
    kept > 0 && tail.length < most && !tail.includes(wanted);
  ) {
    const token = tokens[--kept] as number;
    if (!skippedTokens.has(token) || kept === tokens.length - 1)
      tail = Buffer.concat([tokenizer.piece(token), tail]);
  }
  return tokens.slice(0, kept);
}

export async function* readChoice(choice: number, context: ChoiceContext): AsyncGenerator<ChatEvent> {
  const { tokenizer, skippedTokens, dropsSpace, usage, remember } = context;
  const [generation, parser] = [context.generate(choice), context.newParser()];
  const message: AssistantMessage = { role: 'assistant', content: '' };
  const named = (parsed: Parsed): ChatEvent => {
    const event =
      parsed.type === 'toolCall'
        ? { ...parsed, choice, id: `call_${randomUUID().replaceAll('-', '')}` }
        : { ...parsed, choice };
    addToMessage(message, event);
    return event;
  };
  const counted = { draftedTokens: 0, acceptedTokens: 0 };
  const countDrafts = () => {
    for (const name of ['draftedTokens', 'acceptedTokens'] as const) {
      usage[name] += generation[name] - counted[name];
      counted[name] = generation[name];
    }
  };
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
  let tokens: number[] = [];
  try {
    for await (const token of generation) {
      if (tokens.push(token) === 1) context.prefilled();
      usage.completionTokens++;
      countDrafts();
      if (generation.logprobs)
        yield { type: 'logprob', choice, logprob: describe(tokenizer, token, generation.logprobs) };
      const text = skippedTokens.has(token) ? '' : decoder.decode(tokenizer.piece(token), { stream: true });
      const events = skippedTokens.has(token)
        ? parser.pushControl(tokenizer.decode([token]))
        : parser.push(dropsSpace && tokens.length === 1 ? text.replace(/^ /, '') : text);
      if (parser.isReasoning || events.some(({ type }) => type === 'reasoning')) usage.reasoningTokens++;
      yield* events.map(named);
      if (parser.done) break;
    }
  } finally {
    countDrafts();
    if (parser.stop) tokens = beforeStop(context, tokens, parser.stop);
    // Remembered even after an abort, since a client may send the partial reply back in its next request.
    if (tokens.length > 0 || parser.stop) remember(tokens);
  }
  const wasDone = parser.done;
  yield* [...parser.push(decoder.decode()), ...parser.end()].map(named);
  // A call whose arguments never ended is not a finished one, whatever ended the reply.
  const isCut = parser.isInCall || (!wasDone && generation.finishReason === 'length');
  if (!isCut) context.finished(message, tokens);
  const { stop, calls } = parser;
  yield {
    type: 'finish',
    choice,
    reason: isCut ? 'length' : calls > 0 ? 'toolCalls' : 'stop',
    ...(stop && { stop }),
  };
}
