// Markers are the tokens that give a prompt its structure, such as `<|im_start|>`. If a message contains a
// marker's text, that must be tokenized as plain text, or the message could forge a turn.
import type { Tokenizer } from '../model/index.js';
import { THINK } from './formats/syntax.js';

/**
 * Text is tokenized separately on each side of this. It is a noncharacter, which Unicode reserves for a
 * program's own use.
 */
export const BREAK = '\uFDD0';
/** If a message itself contains `BREAK`, this follows it to say that it is only text. */
const LITERAL = '\uFDD1';
const TAG = /<[^<>\s]{1,60}>|\[\/?[A-Z_]{2,40}\]/g;

/** They cannot start a turn, so a message may have them as tokens, unless those are control tokens. */
const HARMLESS = [...THINK, '<tool_call>', '</tool_call>'];

/** A pattern for the longest of the texts. With no texts it matches nothing. */
function anyOf(texts: readonly string[]): string {
  const literals = texts
    .toSorted((a, b) => b.length - a.length)
    .map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
  return literals.join('|') || '(?!)';
}

/**
 * A rendered prompt is split into sections, each from one marker to the next. `text` includes the marker. The
 * first section may have none.
 */
export interface Section {
  marker: string;
  text: string;
}

/** Plain data, from which any thread can make its `Markers`. */
export interface MarkerTokens {
  tokens: ReadonlyMap<string, number>;
  allowedInMessages: readonly string[];
}

export class Markers {
  /** Each marker's token, by its text. */
  readonly tokens: ReadonlyMap<string, number>;
  readonly #starts: RegExp;
  readonly #reserved: RegExp;

  /**
   * The markers are the control tokens, and any tag in the template that is a single token, since some
   * tokenizers do not mark those as special.
   */
  static async find(tokenizer: Tokenizer, template: string): Promise<MarkerTokens> {
    const tokens = new Map(tokenizer.info.controlTokens.map((token) => [tokenizer.decode([token]), token]));
    const allowedInMessages = HARMLESS.filter((text) => !tokens.has(text));
    const tags = new Set([...(template.match(TAG) ?? []), ...HARMLESS]);
    const lookups = Array.from(tags, async (tag) => {
      const [token] = await tokenizer.encode(tag);
      if (token !== undefined && tokenizer.decode([token]) === tag) tokens.set(tag, token);
    });
    await Promise.all(lookups);
    for (const text of tokens.keys()) if ([...text].length < 2) tokens.delete(text);
    return { tokens, allowedInMessages };
  }

  constructor({ tokens, allowedInMessages }: MarkerTokens) {
    this.tokens = tokens;
    const texts = [...tokens.keys()];
    this.#starts = new RegExp(`(${anyOf(texts)})`);
    this.#reserved = new RegExp(
      `(?=${anyOf(texts.filter((text) => !allowedInMessages.includes(text)))})[^]`,
      'gu',
    );
  }

  /** Puts a `BREAK` after the first character of each marker in the text, so that it cannot become that token. */
  escape(text: string): string {
    return text.replaceAll(BREAK, BREAK + LITERAL).replace(this.#reserved, `$&${BREAK}`);
  }

  /** The same, for every string and key of a JSON value. */
  escapeAll<Value>(value: Value): Value {
    if (typeof value === 'string') return this.escape(value) as Value;
    if (typeof value !== 'object' || value === null) return value;
    if (Array.isArray(value)) return value.map((item) => this.escapeAll(item)) as Value;
    // A template tells a missing key from an undefined one.
    const entries = Object.entries(value).filter(([, item]) => item !== undefined);
    return Object.fromEntries(
      entries.map(([key, item]) => [this.escape(key), this.escapeAll(item)]),
    ) as Value;
  }

  split(text: string): Section[] {
    const [first = '', ...parts] = text.split(this.#starts);
    const sections = first ? [{ marker: '', text: first }] : [];
    for (let at = 0; at < parts.length; at += 2) {
      const marker = parts[at] as string;
      sections.push({ marker, text: marker + parts[at + 1] });
    }
    return sections;
  }
}

/** Splits escaped text at its breaks. Joined, the fragments are the original text. */
export function fragmentsOf(text: string): string[] {
  return text
    .split(new RegExp(`${BREAK}(?!${LITERAL})`))
    .map((part) => part.replaceAll(BREAK + LITERAL, BREAK));
}
