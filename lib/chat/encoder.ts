// Tokenizes text. All requests share the tokenizer's thread, so text goes in short parts, which keeps a long
// prompt from stalling the others.
import type { Tokenizer } from '../model/index.js';
import { cut, PART_LENGTH } from '../model/text-parts.js';
import { PromptTooLongError } from './errors.js';
import { fragmentsOf } from './markers.js';
import { keyOf, type TokenCache } from './token-cache.js';

/** A shorter text takes less time to tokenize again than its entry in the cache is worth. */
const MIN_CACHED_LENGTH = 256;
/** How much goes to the tokenizer at once. */
const BATCH = { parts: 512, length: 2 * PART_LENGTH };

function* partsOf(text: string): Generator<string> {
  for (const fragment of fragmentsOf(text)) yield* cut(fragment);
}

/** A text, or tokens that are known already. */
export type TextOrTokens = string | Int32Array;

export function concat(arrays: readonly Int32Array[]): Int32Array {
  const whole = new Int32Array(arrays.reduce((sum, { length }) => sum + length, 0));
  let at = 0;
  for (const array of arrays) {
    whole.set(array, at);
    at += array.length;
  }
  return whole;
}

export class Encoder {
  /** Whether the tokenizer starts each text with a space, as SentencePiece does. */
  readonly addsSpace: boolean;
  readonly #tokenizer: Tokenizer;
  readonly #lineLength: number;

  static async of(tokenizer: Tokenizer): Promise<Encoder> {
    return new Encoder(tokenizer, await tokenizer.encode('\n'));
  }

  private constructor(tokenizer: Tokenizer, line: Int32Array) {
    this.#tokenizer = tokenizer;
    this.addsSpace = tokenizer.decode(line) === ' \n';
    this.#lineLength = line.length;
  }

  /** The tokens of each input. It throws `PromptTooLongError` once it has counted more than `limit`. */
  async encode(
    inputs: readonly TextOrTokens[],
    tokenCache: TokenCache,
    { scope, limit, signal }: { scope: string; limit: number; signal?: AbortSignal },
  ): Promise<Int32Array[]> {
    let count = 0;
    let batch: { text: string; into: Int32Array[]; continues: boolean }[] = [];
    let batchLength = 0;
    const sendBatch = async (): Promise<void> => {
      signal?.throwIfAborted();
      const encoded = batch.length > 0 ? await this.#encode(batch) : [];
      for (const [index, tokens] of encoded.entries()) {
        batch[index]?.into.push(tokens);
        count += tokens.length;
      }
      if (count > limit) throw new PromptTooLongError(count, limit);
      [batch, batchLength] = [[], 0];
    };

    const results: { parts: Int32Array[]; newKey?: string }[] = [];
    for (const input of inputs) {
      const key =
        typeof input === 'string' && input.length >= MIN_CACHED_LENGTH ? keyOf(scope, input) : undefined;
      const known =
        typeof input !== 'string' ? input : key === undefined ? undefined : tokenCache.tokens(key);
      const parts = known ? [known] : [];
      results.push({ parts, newKey: known ? undefined : key });
      count += known?.length ?? 0;
      let continues = false;
      for (const text of known ? [] : partsOf(input as string)) {
        batch.push({ text, into: parts, continues });
        continues = true;
        batchLength += text.length;
        if (batchLength >= BATCH.length || batch.length >= BATCH.parts) await sendBatch();
      }
    }
    await sendBatch();
    return results.map(({ parts, newKey }) => {
      const tokens = concat(parts);
      if (newKey) tokenCache.setTokens(newKey, tokens);
      return tokens;
    });
  }

  /**
   * SentencePiece puts a space before a text, which is wrong for a part that continues one. So such a part is
   * encoded after a line break, whose tokens, with that space, are then dropped.
   */
  async #encode(parts: readonly { text: string; continues: boolean }[]): Promise<Int32Array[]> {
    const followsLine = parts.map(({ continues }) => continues && this.addsSpace);
    const encoded = await this.#tokenizer.encodeAll(
      parts.map(({ text }, i) => (followsLine[i] ? `\n${text}` : text)),
    );
    return encoded.map((tokens, i) => (followsLine[i] ? tokens.subarray(this.#lineLength) : tokens));
  }
}
