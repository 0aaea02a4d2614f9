import * as check from '../checks.js';
import type { EncodeOptions, EngineTokenizer, TokenizerInfo } from './engine.js';
import type { TokenizerCalls, Vocabulary } from './protocol.js';

export type Encode = (...given: Parameters<TokenizerCalls['encode']>) => Promise<Int32Array[]>;

/** On the tokenizer's thread. The caller gets every token's bytes once, so that it decodes without asking. */
export function packVocabulary(tokenizer: EngineTokenizer, size: number): Vocabulary {
  const offsets = new Uint32Array(size + 1);
  let length = 0;
  const pieces = Array.from({ length: size }, (_, token) => {
    const piece = tokenizer.piece(token);
    length += piece.length;
    offsets[token + 1] = length;
    return piece;
  });
  return { info: tokenizer.info, bytes: Buffer.concat(pieces), offsets };
}

/** A model's own tokenizer. */
export class Tokenizer {
  readonly info: TokenizerInfo;
  readonly #vocabulary: Vocabulary;
  readonly #encode: Encode;

  /** @internal */
  constructor(vocabulary: Vocabulary, encode: Encode) {
    this.info = vocabulary.info;
    this.#vocabulary = vocabulary;
    this.#encode = encode;
  }

  /** @internal */
  static vocabularyOf(tokenizer: Tokenizer): Vocabulary {
    return tokenizer.#vocabulary;
  }

  /** @internal Several texts in one call. */
  encodeAll(texts: readonly string[], parseSpecial = true): Promise<Int32Array[]> {
    return this.#encode(texts, { parseSpecial, addSpecial: false });
  }

  /** Runs on a thread of its own, beside the forward passes. */
  async encode(text: string, options: EncodeOptions = {}): Promise<Int32Array> {
    const { parseSpecial = true, addSpecial = false } = check.fields('options', options, [
      'parseSpecial',
      'addSpecial',
    ]);
    const [tokens] = await this.#encode([check.string('text', text)], {
      parseSpecial: check.boolean('parseSpecial', parseSpecial),
      addSpecial: check.boolean('addSpecial', addSpecial),
    });
    return tokens as Int32Array;
  }

  /** A token's bytes, which may be part of a character. A control token gives its text. */
  piece(token: number): Uint8Array {
    const { bytes, offsets } = this.#vocabulary;
    check.integer('token', token, 0, offsets.length - 2);
    return new Uint8Array(bytes.subarray(offsets[token], offsets[token + 1]));
  }

  /** The tokens' bytes, read as UTF-8. */
  decode(tokens: ArrayLike<number>): string {
    return Buffer.concat(
      Array.from(check.integers('tokens', tokens), (token) => this.piece(token)),
    ).toString();
  }
}
