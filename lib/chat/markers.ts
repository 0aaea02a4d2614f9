// The tokens that give a prompt its structure. A message that spells one must stay text, or it could forge a turn.
import type { Tokenizer } from '../model/index.js';
import type { Format } from './formats/format.js';

/** A noncharacter, which Unicode reserves for use inside a program. No token is made across one. */
export const BREAK = '\uFDD0';
/** Follows a break that stands for the character itself, in a message that has one. */
const LITERAL = '\uFDD1';
const TAG = /<[^<>\s]{1,60}>|\[\/?[A-Z_]{2,40}\]/g;

/** A pattern for the longest of the texts. With no texts it matches nothing. */
function anyOf(texts: readonly string[]): string {
  const literals = texts
    .toSorted((a, b) => b.length - a.length)
    .map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
  return literals.join('|') || '(?!)';
}

/** A marker, which the first piece may lack, and the text up to the next. */
export interface Piece {
  marker: string;
  text: string;
}

export class Markers {
  /** By their texts. */
  readonly tokens: ReadonlyMap<string, number>;
  readonly #starts: RegExp;
  readonly #reserved: RegExp;

  /** The control tokens, and the template's tags that are tokens: some tokenizers do not call those special. */
  static async of(tokenizer: Tokenizer, template: string, format: Format): Promise<Markers> {
    const tokens = new Map(tokenizer.info.controlTokens.map((token) => [tokenizer.decode([token]), token]));
    const harmless = format.harmless.filter((text) => !tokens.has(text));
    const tags = new Set([...(template.match(TAG) ?? []), ...format.markers, ...format.stops]);
    const lookups = Array.from(tags, async (tag) => {
      const [token] = await tokenizer.encode(tag);
      if (token !== undefined && tokenizer.decode([token]) === tag) tokens.set(tag, token);
    });
    await Promise.all(lookups);
    for (const text of tokens.keys()) if ([...text].length < 2) tokens.delete(text);
    return new Markers(tokens, harmless);
  }

  private constructor(tokens: Map<string, number>, harmless: readonly string[]) {
    this.tokens = tokens;
    const texts = [...tokens.keys()];
    this.#starts = new RegExp(`(${anyOf(texts)})`);
    this.#reserved = new RegExp(`(?=${anyOf(texts.filter((text) => !harmless.includes(text)))})[^]`, 'gu');
  }

  /** Puts a break after the first character of each marker. */
  hide(text: string): string {
    return text.replaceAll(BREAK, BREAK + LITERAL).replace(this.#reserved, `$&${BREAK}`);
  }

  /** The same, for every string and key of a JSON value. */
  hideAll<Value>(value: Value): Value {
    if (typeof value === 'string') return this.hide(value) as Value;
    if (typeof value !== 'object' || value === null) return value;
    if (Array.isArray(value)) return value.map((item) => this.hideAll(item)) as Value;
    // A template tells a missing key from an undefined one.
    const entries = Object.entries(value).filter(([, item]) => item !== undefined);
    return Object.fromEntries(entries.map(([key, item]) => [this.hide(key), this.hideAll(item)])) as Value;
  }

  split(text: string): Piece[] {
    const [first = '', ...parts] = text.split(this.#starts);
    const pieces = first ? [{ marker: '', text: first }] : [];
    for (let at = 0; at < parts.length; at += 2) {
      const marker = parts[at] as string;
      pieces.push({ marker, text: marker + parts[at + 1] });
    }
    return pieces;
  }
}

/** The text between the breaks, as it was typed. */
export function fragmentsOf(text: string): string[] {
  return text
    .split(new RegExp(`${BREAK}(?!${LITERAL})`))
    .map((part) => part.replaceAll(BREAK + LITERAL, BREAK));
}
