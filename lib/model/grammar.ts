// Says which tokens a compiled grammar allows next, on the model's worker.
import { LRUCache } from 'lru-cache';
import { PagewiseError } from '../errors.js';
import { Automaton, DEAD, UNKNOWN } from '../grammar/automaton.js';
import type { Grammar } from '../grammar/grammar.js';
import { isInList, nextInList } from '../grammar/lists.js';
import type { Vocabulary } from './protocol.js';
import type { Constraint } from './sampler.js';
import { longestToken, type TokenTrie, trieOf } from './token-trie.js';

/** A reply stays at one position for the length of a string, and comes back to a few in each item of a list. */
const MASKS_KEPT = 32;
/** How far `forced` looks. */
const FORCED_BYTES = 64;

type Pieces = Pick<Vocabulary, 'bytes' | 'offsets'>;

/** One request's place in its grammar. It shares nothing that it learns, so no request can time another. */
export class Matcher implements Constraint {
  readonly #automaton: Automaton;
  readonly #pieces: Pieces;
  readonly #trie: TokenTrie;
  readonly #stopTokens: Int32Array;
  readonly #grammar: Grammar;
  readonly #masks = new LRUCache<number, Int32Array>({ max: MASKS_KEPT });
  #position: number;
  /** In bytes. */
  #length = 0;

  constructor(grammar: Grammar, stopTokens: Int32Array, pieces: Pieces, trie: TokenTrie) {
    this.#automaton = new Automaton(grammar);
    this.#pieces = pieces;
    this.#trie = trie;
    this.#stopTokens = stopTokens;
    this.#grammar = grammar;
    this.#position = this.#automaton.start();
    this.#makeRoom();
  }

  allows(token: number): boolean {
    if (this.#stopTokens.includes(token)) return this.#automaton.accepts(this.#position);
    const bytes = this.#bytesOf(token);
    return bytes.length > 0 && !this.#grammar.bannedTokens.includes(token) && this.#after(bytes) !== DEAD;
  }

  mask(): Int32Array {
    const automaton = this.#automaton;
    const known = this.#masks.get(this.#position);
    if (known) return known;
    const { textMoves } = automaton;
    const mask = this.#walk();
    const set = (token: number, isAllowed: boolean) => {
      const others = (mask[token >> 5] as number) & ~(1 << token);
      mask[token >> 5] = others | (Number(isAllowed) << token);
    };
    for (const token of this.#grammar.bannedTokens) set(token, false);
    for (const token of this.#stopTokens) set(token, automaton.accepts(this.#position));
    if (textMoves === automaton.textMoves) this.#masks.set(this.#position, mask);
    return mask;
  }

  /** The token must be allowed. */
  accept(token: number): void {
    const bytes = this.#bytesOf(token);
    this.#position = this.#after(bytes);
    this.#length += bytes.length;
    this.#makeRoom();
    this.#automaton.renew();
    if (!this.#automaton.isFull) return;
    this.#position = this.#automaton.keepOnly(this.#position);
    this.#masks.clear();
  }

  /** The text that must come next, in the longest tokens that spell it. */
  forced(): number[] {
    const automaton = this.#automaton;
    let end = this.#length;
    for (
      let position = this.#position;
      end < this.#length + FORCED_BYTES && !automaton.accepts(position);
      end++
    ) {
      const choices: [byte: number, position: number][] = [];
      for (let byte = 0; byte < 256 && choices.length < 2; byte++) {
        automaton.text[end] = byte;
        const next = automaton.next(position, byte, end);
        if (next !== DEAD) choices.push([byte, next]);
      }
      if (choices.length !== 1) break;
      [automaton.text[end], position] = choices[0] as [number, number];
    }
    const tokens: number[] = [];
    for (let rest = automaton.text.subarray(this.#length, end); rest.length > 0; ) {
      const token = longestToken(this.#trie, rest);
      if (token === undefined) break;
      tokens.push(token);
      rest = rest.subarray(this.#bytesOf(token).length);
    }
    return tokens;
  }

  #bytesOf(token: number): Uint8Array {
    const { bytes, offsets } = this.#pieces;
    return bytes.subarray(offsets[token], offsets[token + 1]);
  }

  /** For the longest token, or for looking ahead, after the text so far. */
  #makeRoom(): void {
    const needed = this.#length + Math.max(this.#trie.height, FORCED_BYTES);
    const { text } = this.#automaton;
    if (text.length < needed) this.#automaton.text = Buffer.concat([text], 2 * needed);
  }

  #after(bytes: Uint8Array): number {
    this.#automaton.text.set(bytes, this.#length);
    let position = this.#position;
    for (let at = 0; at < bytes.length && position !== DEAD; at++)
      position = this.#automaton.next(position, bytes[at] as number, this.#length + at);
    return position;
  }

  #step(positions: Int32Array, depth: number, byte: number): number {
    const [automaton, grammar, at] = [this.#automaton, this.#grammar, this.#length + depth];
    const from = positions[depth] as number;
    const state = from < 0 ? ~from : automaton.onlyState(from);
    if (state === undefined || !isInList(grammar, state)) return automaton.next(from, byte, at);
    const next = nextInList(grammar, state, byte);
    if (next === undefined) return DEAD;
    if (isInList(grammar, next)) return ~next;
    const entry = positions.subarray(0, depth + 1).findLast((position) => position >= 0) as number;
    return automaton.jump(entry, next, at + 1);
  }

  /** Tries every token, and leaves out at once all that start with bytes which are refused. */
  #walk(): Int32Array {
    const automaton = this.#automaton;
    const { bytes, depths, skips, tokens, height } = this.#trie;
    const mask = new Int32Array(Math.ceil((this.#pieces.offsets.length - 1) / 32));
    const path = automaton.text.subarray(this.#length);
    // Within a list, the complement of a state stands in for a position.
    const positions = new Int32Array(height + 1);
    positions[0] = this.#position;
    let { table } = automaton;
    for (let node = 0; node < bytes.length; ) {
      const depth = depths[node] as number;
      const byte = bytes[node] as number;
      const from = positions[depth] as number;
      path[depth] = byte;
      let position = from < 0 ? UNKNOWN : (table[256 * from + byte] as number);
      if (position === UNKNOWN) {
        position = this.#step(positions, depth, byte);
        table = automaton.table;
      }
      if (position === DEAD) {
        node = skips[node] as number;
        continue;
      }
      positions[depth + 1] = position;
      const token = tokens[node++] as number;
      if (token >= 0) mask[token >> 5] = (mask[token >> 5] as number) | (1 << token);
    }
    return mask;
  }
}

/** Matches grammars against one model's vocabulary. */
export class Grammars {
  readonly #pieces: Pieces | undefined;
  /** Made for the first grammar, since most models never see one. */
  #trie: TokenTrie | undefined;

  constructor(pieces: Pieces | undefined) {
    this.#pieces = pieces;
  }

  match(grammar: Grammar, stopTokens: Int32Array): Matcher {
    if (!this.#pieces)
      throw new PagewiseError('UNSUPPORTED', 'a grammar needs a tokenizer, and the model has none');
    this.#trie ??= trieOf(this.#pieces);
    return new Matcher(grammar, stopTokens, this.#pieces, this.#trie);
  }
}
