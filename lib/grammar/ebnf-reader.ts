// The words of an EBNF grammar.
import { type CharSet, codeOf, complement, LAST_CODE_POINT, type Range, union } from './char-set.js';

const ESCAPES = new Map(Object.entries({ a: 7, b: 8, t: 9, n: 10, v: 11, f: 12, r: 13, e: 27, 0: 0 }));
const NAME = /[A-Za-z_][\w.-]*/y;
const RULE_START = /[A-Za-z_][\w.-]*\s*::=/y;

export class EbnfReader {
  readonly #text: string;
  #at = 0;

  constructor(text: string) {
    this.#text = text;
  }

  fail(expected: string): never {
    const line = this.#text.slice(0, this.#at).split('\n').length;
    throw new RangeError(`grammar must be EBNF, but line ${line} needs ${expected}`);
  }

  /** The next character after any blanks and comments, or '' at the end. */
  peek(): string {
    while (this.#take(/\s+|#.*/y));
    return this.#text.charAt(this.#at);
  }

  skip(text: string): boolean {
    const isNext = this.sees(text);
    if (isNext) this.#at += text.length;
    return isNext;
  }

  sees(text: string): boolean {
    return this.peek() !== '' && this.#text.startsWith(text, this.#at);
  }

  expect(text: string): void {
    if (!this.skip(text)) this.fail(`'${text}'`);
  }

  seesRule(): boolean {
    this.peek();
    RULE_START.lastIndex = this.#at;
    return RULE_START.test(this.#text);
  }

  name(): string {
    this.peek();
    return this.#take(NAME) ?? this.fail('a name');
  }

  integer(): number {
    this.peek();
    return Number(this.#take(/\d+/y) ?? this.fail('a number'));
  }

  literal(): string {
    this.expect('"');
    let text = '';
    while (!this.#take(/"/y)) text += String.fromCodePoint(this.#character());
    return text;
  }

  characterClass(): CharSet {
    this.expect('[');
    const isNegated = this.#take(/\^/y);
    const ranges: Range[] = [];
    while (!this.#take(/]/y)) {
      const first = this.#character();
      const last = this.#take(/-(?!])/y) ? this.#character() : first;
      if (last < first) this.fail('a range in ascending order');
      ranges.push([first, last]);
    }
    return isNegated ? complement(union(ranges)) : union(ranges);
  }

  #character(): number {
    const plain = this.#take(/[^\\\r\n]/uy);
    if (plain) return codeOf(plain);
    const escaped =
      this.#take(/\\(?:x[\da-fA-F]+|u[\da-fA-F]{4}|U[\da-fA-F]{8}|[abtnvfre0]|[^\w\s])/uy)?.slice(1) ??
      this.fail('a closing quote or bracket, or a known escape');
    const code = /^[xuU]/.test(escaped)
      ? Number.parseInt(escaped.slice(1), 16)
      : (ESCAPES.get(escaped) ?? codeOf(escaped));
    return code <= LAST_CODE_POINT ? code : this.fail('a code point up to 10FFFF');
  }

  #take(sticky: RegExp): string | undefined {
    sticky.lastIndex = this.#at;
    const found = sticky.exec(this.#text)?.[0];
    this.#at += found?.length ?? 0;
    return found;
  }
}
