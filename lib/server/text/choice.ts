// Turns the tokens of one choice into events.
import type { Usage } from '../../chat/index.js';
import type { Generation, Tokenizer } from '../../model/index.js';
import { ReplyText } from './reply-text.js';
import type { NumberedLogprob, TextEvent, TextRequest } from './types.js';
import type { Vocabulary } from './vocabulary.js';

export interface ChoiceSource {
  choice: number;
  isTrimmed: boolean;
  /** Called when the choice's turn comes. */
  generate(): Generation;
}

function describe(tokenizer: Tokenizer, id: number, logprob: number): NumberedLogprob {
  const bytes = tokenizer.piece(id);
  return { id, text: Buffer.from(bytes).toString(), bytes: [...bytes], logprob };
}

/** Adds its tokens and drafts to `usage` as they come. */
export async function* readChoice(
  { choice, isTrimmed, generate }: ChoiceSource,
  request: TextRequest,
  { tokenizer, controlTokens }: Vocabulary,
  usage: Usage,
): AsyncGenerator<TextEvent> {
  const generation = generate();
  const reply = new ReplyText(request);
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
  const tokens: number[] = [];
  const said = (text: string): TextEvent[] =>
    text === '' ? [] : [{ type: 'text', choice, text, tokens: tokens.splice(0) }];
  let [drafted, accepted] = [0, 0];
  const countDrafts = () => {
    usage.draftedTokens += generation.draftedTokens - drafted;
    usage.acceptedTokens += generation.acceptedTokens - accepted;
    [drafted, accepted] = [generation.draftedTokens, generation.acceptedTokens];
  };
  const onlyComputes = request.maxTokens === 0;
  let firstAt: number | undefined;
  try {
    for await (const token of generation) {
      if (onlyComputes) continue;
      firstAt ??= performance.now();
      tokens.push(token);
      usage.completionTokens++;
      countDrafts();
      if (generation.logprobs) {
        const { logprob, top } = generation.logprobs;
        const others = top.map((other) => describe(tokenizer, other.token, other.logprob));
        yield { type: 'logprob', choice, logprob: { ...describe(tokenizer, token, logprob), top: others } };
      }
      if (controlTokens.has(token)) reply.pushControl(tokenizer.decode([token]));
      else {
        const piece = decoder.decode(tokenizer.piece(token), { stream: true });
        yield* said(reply.push(piece, performance.now() - firstAt));
      }
      if (reply.isDone) break;
    }
  } finally {
    countDrafts();
  }
  const isCut = onlyComputes || (!reply.isDone && generation.finishReason === 'length');
  yield* said(reply.end() + (reply.isDone ? '' : decoder.decode()));
  const { stop, isLimited } = reply;
  yield { type: 'finish', choice, reason: isCut ? 'length' : 'stop', stop, tokens, isLimited, isTrimmed };
}
