// Text to tokens, in parts so short that no one text keeps the model's worker from the other requests.
import type { Tokenizer } from '../model/index.js';
import { PromptTooLongError } from './errors.js';
import { fragmentsOf } from './markers.js';
import { keyOf, type Memory } from './memory.js';

/** In UTF-16 units. */
const PART_LENGTH = 2 ** 15;
/** How much goes to the tokenizer at once. The model's worker takes it all between two passes. */
const WAVE = { parts: 512, length: 2 * PART_LENGTH };
/**
 * A tokenizer takes a run of letters, digits, blanks or signs as one word, and a long word costs it far more than
 * its share: some of llama.cpp's patterns overflow the stack. 1020 keeps digits in their groups of three.
 */
const RUN_LENGTH = 1020;
const RUNS = new RegExp(
  ['[\\p{L}\\p{M}]', '\\p{N}', '\\s', '[^\\p{L}\\p{M}\\p{N}\\s]']
    .map((kind) => `${kind}{1,${RUN_LENGTH}}`)
    .join('|'),
  'gu',
);

/** Cuts long runs, and otherwise before a word's space, where a tokenizer would cut too. */
function* cut(text: string): Generator<string> {
  let start = 0;
  if (text.length > RUN_LENGTH) {
    for (const { 0: run, index } of text.matchAll(RUNS)) {
      const length = index - start;
      const atWord =
        length >= PART_LENGTH / 2 && run === ' ' && /^\p{L} \p{L}/u.test(text.slice(index - 1, index + 2));
      const end =
        run.length >= RUN_LENGTH ? index + run.length : atWord || length >= PART_LENGTH ? index : start;
      if (end > start) yield text.slice(start, end);
      start = end;
    }
  }
  if (start < text.length) yield text.slice(start);
}

function* partsOf(text: string): Generator<string> {
  for (const fragment of fragmentsOf(text)) yield* cut(fragment);
}

/** A text, or tokens that are known already. */
export type Stretch = string | Int32Array;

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

  /** Each stretch's tokens. It throws `PromptTooLongError` once it has counted more than `limit`. */
  async encode(
    stretches: readonly Stretch[],
    memory: Memory,
    scope: string,
    limit: number,
  ): Promise<Int32Array[]> {
    let count = 0;
    let wave: { text: string; into: Int32Array[]; continues: boolean }[] = [];
    let waveLength = 0;
    const sendWave = async (): Promise<void> => {
      const encoded = await Promise.all(wave.map(({ text, continues }) => this.#encode(text, continues)));
      for (const [index, tokens] of encoded.entries()) {
        wave[index]?.into.push(tokens);
        count += tokens.length;
      }
      if (count > limit) throw new PromptTooLongError(count, limit);
      [wave, waveLength] = [[], 0];
    };

    const results: { parts: Int32Array[]; newKey?: string }[] = [];
    for (const stretch of stretches) {
      const key = typeof stretch === 'string' ? keyOf(scope, stretch) : '';
      const known = typeof stretch === 'string' ? memory.tokens(key) : stretch;
      const parts = known ? [known] : [];
      results.push({ parts, newKey: known ? undefined : key });
      count += known?.length ?? 0;
      let continues = false;
      for (const text of known ? [] : partsOf(stretch as string)) {
        wave.push({ text, into: parts, continues });
        continues = true;
        waveLength += text.length;
        if (waveLength >= WAVE.length || wave.length >= WAVE.parts) await sendWave();
      }
    }
    await sendWave();
    return results.map(({ parts, newKey }) => {
      const tokens = concat(parts);
      if (newKey) memory.setTokens(newKey, tokens);
      return tokens;
    });
  }

  /** A line break takes the space that a continued text must not get. */
  async #encode(text: string, continues: boolean): Promise<Int32Array> {
    if (!continues || !this.addsSpace) return this.#tokenizer.encode(text);
    return (await this.#tokenizer.encode(`\n${text}`)).subarray(this.#lineLength);
  }
}
