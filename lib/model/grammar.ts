// Constrained sampling, on the model's worker.
//
// XGrammar could mask a whole vocabulary, but its tables for that take seconds to build, and every request would
// wait. So it knows only the 256 bytes, and is asked about the few tokens that the sampler wants.
import type { CompiledGrammar, GrammarCompiler, GrammarMatcher } from '@mlc-ai/web-xgrammar';
import { LRUCache } from 'lru-cache';
import { PagewiseError } from '../errors.js';
import { toByteLevel } from './byte-level.js';
import type { Vocabulary } from './protocol.js';
import { type Library, loadXGrammar, parseGrammar } from './xgrammar.js';

/** Clients send the same few schemas again and again. */
const COMPILED_GRAMMARS = 16;
/** XGrammar's end-of-text token, whose id comes after those of the 256 bytes. */
const END = 256;

/**
 * XGrammar's character classes look only at the form of UTF-8, so they also take overlong encodings, surrogates and
 * values past U+10FFFF. Each of those shows in a character's first byte or its first two.
 */
function isInvalidUtf8(previous: number, byte: number): boolean {
  if (byte === 0xc0 || byte === 0xc1 || (byte > 0xf4 && byte !== END)) return true;
  if (previous === 0xe0 || previous === 0xed) return byte < 0xa0 === (previous === 0xe0);
  return (previous === 0xf0 || previous === 0xf4) && byte < 0x90 === (previous === 0xf0);
}

/**
 * A trie of the byte strings that have been tried at the current position. Null marks a byte that was refused.
 */
type ByteTrie = Map<number, ByteTrie | null>;

/** One request's place in its grammar. */
export class Matcher {
  readonly #matcher: GrammarMatcher;
  readonly #bytesOf: (token: number) => ArrayLike<number>;
  #known: ByteTrie = new Map();
  #lastByte = 0;

  constructor(matcher: GrammarMatcher, bytesOf: (token: number) => ArrayLike<number>) {
    this.#matcher = matcher;
    this.#bytesOf = bytesOf;
  }

  allows(token: number): boolean {
    const bytes = this.#bytesOf(token);
    let known: ByteTrie | null | undefined = this.#known;
    let fed = 0;
    for (let at = 0; known && at < bytes.length; at++) {
      const byte = bytes[at] as number;
      if (isInvalidUtf8(bytes[at - 1] ?? this.#lastByte, byte)) known.set(byte, null);
      if (!known.has(byte)) {
        while (fed <= at && this.#matcher.acceptToken(bytes[fed] as number)) fed++;
        known.set(byte, fed > at ? new Map() : null);
      }
      known = known.get(byte);
    }
    if (fed > 0) this.#matcher.rollBack(fed);
    return bytes.length > 0 && known !== null;
  }

  /** The token must be allowed. */
  accept(token: number): void {
    for (const byte of Array.from(this.#bytesOf(token))) {
      this.#matcher.acceptToken(byte);
      this.#lastByte = byte;
    }
    this.#known = new Map();
  }

  close(): void {
    this.#matcher.dispose();
  }
}

export class Grammars {
  readonly #vocabulary: Vocabulary | undefined;
  readonly #compiled = new LRUCache<string, CompiledGrammar>({
    max: COMPILED_GRAMMARS,
    dispose: (grammar) => grammar.dispose(),
  });
  #loaded: { library: Library; compiler: GrammarCompiler } | undefined;

  constructor(vocabulary: Vocabulary | undefined) {
    this.#vocabulary = vocabulary;
  }

  async match(grammar: string, stopTokens: Int32Array): Promise<Matcher> {
    if (!this.#vocabulary)
      throw new PagewiseError('UNSUPPORTED', 'a grammar needs a tokenizer, and the model has none');
    this.#loaded ??= await load();
    const { bytes, offsets } = this.#vocabulary;
    const { library, compiler } = this.#loaded;
    const compiled = this.#compiled.get(grammar) ?? (await this.#compile(library, compiler, grammar));
    const matcher = await library.GrammarMatcher.createGrammarMatcher(compiled);
    return new Matcher(matcher, (token) =>
      stopTokens.includes(token) ? [END] : bytes.subarray(offsets[token], offsets[token + 1]),
    );
  }

  async #compile(library: Library, compiler: GrammarCompiler, text: string): Promise<CompiledGrammar> {
    try {
      const grammar = await parseGrammar(library, text);
      const compiled = await compiler.compileGrammar(grammar);
      grammar.dispose();
      this.#compiled.set(text, compiled);
      return compiled;
    } catch {
      // XGrammar throws a raw WebAssembly pointer and does not unwind its stack, so the instance is not safe to
      // compile with again. Running matchers keep it, and the next grammar loads a new one.
      this.#compiled.clear();
      this.#loaded = undefined;
      throw new RangeError('grammar must be EBNF that XGrammar can compile, with a rule named root');
    }
  }
}

async function load() {
  const library = loadXGrammar();
  const pieces = [...Array.from({ length: END }, (_, byte) => toByteLevel(Uint8Array.of(byte))), '</s>'];
  const info = await library.TokenizerInfo.createTokenizerInfo(
    pieces,
    'byte_level',
    false,
    pieces.length,
    END,
  );
  return { library, compiler: await library.GrammarCompiler.createGrammarCompiler(info, false) };
}
