// The tokens of a prompt that no template writes.
import { PromptTooLongError } from '../../chat/index.js';
import { invalid } from '../errors.js';
import { type Encoding, encode, join } from './encode.js';
import { promptForGap, type TokenPrompt } from './gap.js';
import type { TextPrompt } from './types.js';

async function tokensOfText(text: string, encoding: Encoding): Promise<Int32Array> {
  const tokens = join(await encode([text], encoding, true));
  const { addsBos, bosToken, eosToken } = encoding.vocabulary.tokenizer.info;
  // With no text, the model starts a new document.
  const start = tokens.length === 0 ? (bosToken ?? eosToken) : addsBos ? bosToken : undefined;
  return start === undefined || tokens[0] === start ? tokens : join([[start], tokens]);
}

function checkIds(ids: readonly number[], { vocabulary: { size } }: Encoding): Int32Array {
  const wrong = ids.find((id) => id >= size);
  if (wrong !== undefined) throw invalid('prompt', `expected tokens from 0 to ${size - 1}, got ${wrong}`);
  return Int32Array.from(ids);
}

export async function toTokens(
  prompt: TextPrompt,
  encoding: Encoding,
  maxTokens: number,
): Promise<TokenPrompt> {
  const whole = (tokens: Int32Array) => ({ tokens, checkpoints: [], isTrimmed: false });
  const built =
    typeof prompt === 'string'
      ? whole(await tokensOfText(prompt, encoding))
      : 'prefix' in prompt
        ? await promptForGap(prompt, encoding, maxTokens)
        : whole(checkIds(prompt, encoding));
  const { length } = built.tokens;
  if (length === 0) throw invalid('prompt', 'expected at least one token');
  if (length > encoding.limit) throw new PromptTooLongError(length, encoding.limit);
  return built;
}
