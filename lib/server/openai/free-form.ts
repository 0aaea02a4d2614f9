// A free-form tool takes any text, as Codex's `apply_patch` does. Templates know only functions, so the model sees
// it as a function with one string parameter.
import { parseJson } from '../../chat/limits.js';
import { isObject } from '../../checks.js';

export const FREE_FORM_PARAMETERS = {
  type: 'object',
  properties: { input: { type: 'string', description: "The tool's whole input, as plain text." } },
  required: ['input'],
  additionalProperties: false,
};

export const toArguments = (input: string) => JSON.stringify({ input });

const OPENING = /^\s*\{\s*"input"\s*:\s*"/;
/** Arguments that have not begun with the input by then are read when they are whole. */
const MAX_OPENING_LENGTH = 256;
/** Plain text, or an escape that has arrived whole. */
const PIECES = /[^"\\]+|\\u([\da-fA-F]{4})|\\([^u]|u(?=[\s\S]{4}))/gy;
const ESCAPES: Partial<Record<string, string>> = { b: '\b', f: '\f', n: '\n', r: '\r', t: '\t' };

/** Reads the input out of a call's arguments, as they come. */
export class InputReader {
  #place: 'before' | 'inside' | 'after' = 'before';
  #unread = '';
  /** The first half of a surrogate pair, which a client could not decode alone. */
  #half = '';

  push(json: string): string {
    if (this.#place === 'after') return '';
    const mayOpen = this.#place === 'before' && this.#unread.length < MAX_OPENING_LENGTH;
    this.#unread += json;
    if (mayOpen && OPENING.test(this.#unread))
      [this.#place, this.#unread] = ['inside', this.#unread.replace(OPENING, '')];
    if (this.#place === 'before') return '';

    let [text, read] = [this.#half, 0];
    for (const [piece, code, letter] of this.#unread.matchAll(PIECES)) {
      text += code
        ? String.fromCharCode(Number.parseInt(code, 16))
        : letter
          ? (ESCAPES[letter] ?? letter)
          : piece;
      read += piece.length;
    }
    this.#unread = this.#unread.slice(read);
    if (this.#unread.startsWith('"')) this.#place = 'after';
    this.#half = this.#place === 'inside' && /[\ud800-\udbff]$/.test(text) ? text.slice(-1) : '';
    return text.slice(0, text.length - this.#half.length);
  }

  /**
   * The rest. If the model gave the parameter another name, its one string is the input. Anything else is passed on
   * as it was written, so that the tool can say what is wrong with it.
   */
  end(): string {
    if (this.#place !== 'before') return '';
    const parsed = parseJson(this.#unread);
    const values = isObject(parsed) ? ('input' in parsed ? [parsed.input] : Object.values(parsed)) : [];
    return values.length === 1 && typeof values[0] === 'string' ? values[0] : this.#unread;
  }
}
