// Tries texts against a compiled grammar, and draws texts from it, a byte at a time.
import { compilePattern } from '../../../lib/chat/constraint.js';
import type { Grammar } from '../../../lib/grammar/grammar.js';
import { Grammars } from '../../../lib/model/grammar.js';

export const STOP = 256;
const BYTES = new Grammars({
  bytes: Uint8Array.from({ length: 256 }, (_, byte) => byte),
  offsets: Uint32Array.from({ length: 258 }, (_, token) => Math.min(token, 256)),
});

export const matcherOf = (grammar: Grammar) => BYTES.match(grammar, Int32Array.of(STOP));
export const grammarOf = (json: unknown) => compilePattern({ json, path: 'schema' }, 'schema');

export function accepts(grammar: Grammar, text: string | Uint8Array): boolean {
  const matcher = matcherOf(grammar);
  for (const byte of Buffer.from(text)) {
    if (!matcher.allows(byte)) return false;
    matcher.accept(byte);
  }
  return matcher.allows(STOP);
}

export function tokensIn(mask: Int32Array): number[] {
  const tokens: number[] = [];
  for (let token = 0; token < 32 * mask.length; token++)
    if ((mask[token >> 5] >> token) & 1) tokens.push(token);
  return tokens;
}

export function randomFrom(seed: number): () => number {
  let state = (Math.imul(seed + 1, 2654435761) >>> 0) % 2147483646 || 1;
  return () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}

/** Leans towards what closes a value, the more the longer the text is, and towards a few letters, so that they repeat. */
function weightOf(token: number, length: number): number {
  const character = String.fromCharCode(token);
  if (token === STOP || '}]'.includes(character)) return 3 + (length / 30) ** 2;
  if ('",@'.includes(character)) return 20;
  if (' \n\t'.includes(character)) return 0.3;
  return 'ab01\\'.includes(character) ? 6 : token < 128 ? 1 : 0.1;
}

/** A random text of the grammar, or undefined if it grows too long. Throws at a dead end, or if it is not UTF-8. */
export function draw(
  grammar: Grammar,
  random: () => number,
  maxLength = 3000,
  start = '',
): string | undefined {
  const matcher = matcherOf(grammar);
  const bytes = [...Buffer.from(start)];
  for (const byte of bytes) matcher.accept(byte);
  while (bytes.length < maxLength) {
    const tokens = tokensIn(matcher.mask());
    if (tokens.length === 0) throw new Error(`a dead end after ${Buffer.from(bytes)}`);
    const weights = tokens.map((token) => weightOf(token, bytes.length));
    let left = random() * weights.reduce((sum, weight) => sum + weight);
    const token =
      tokens.find((_, index) => {
        left -= weights[index];
        return left <= 0;
      }) ?? tokens[0];
    if (token === STOP) return new TextDecoder('utf-8', { fatal: true }).decode(Uint8Array.from(bytes));
    matcher.accept(token);
    bytes.push(token);
  }
  return undefined;
}
