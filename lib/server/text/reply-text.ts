// A reply's text as it comes, up to whichever of the request's endings is first.
import { findFirst, partialLength } from '../../chat/reader.js';
import type { Endings } from './types.js';

export class ReplyText {
  /** The stop string that ended it. */
  stop: string | undefined;
  /** Whether `minIndent` or `maxMs` ended it. */
  isLimited = false;
  readonly #endings: Endings;
  /** What may be the start of a stop string. */
  #held = '';
  /** The blanks so far, while a line after the first has had nothing else. */
  #indent: number | undefined;

  constructor(endings: Endings) {
    this.#endings = endings;
  }

  get isDone(): boolean {
    return this.isLimited || this.stop !== undefined;
  }

  /** Takes a token's text, which came `ms` after the first token's. Returns what is now certain. */
  push(piece: string, ms: number): string {
    const { stop = [], maxMs = Infinity } = this.#endings;
    const allowed = this.#beforeOutdent(piece);
    const text = this.#held + allowed;
    const found = findFirst(text, stop);
    if (found) {
      [this.stop, this.#held] = [found.marker, ''];
      return text.slice(0, found.at);
    }
    this.isLimited = allowed.length < piece.length || (ms > maxMs && piece.includes('\n'));
    const certain = text.length - partialLength(text, stop);
    this.#held = text.slice(certain);
    return text.slice(0, certain);
  }

  /** A control token is no part of the text, but it may be a stop string. */
  pushControl(text: string): void {
    if (this.#endings.stop?.includes(text)) this.stop = text;
  }

  /** What was held back for a stop string that never came. */
  end(): string {
    return this.#held;
  }

  #beforeOutdent(piece: string): string {
    const { minIndent = 0 } = this.#endings;
    for (let at = 0; at < piece.length; at++) {
      const character = piece[at];
      if (this.#indent !== undefined && (character === ' ' || character === '\t')) this.#indent++;
      else if (this.#indent !== undefined && this.#indent < minIndent) return piece.slice(0, at);
      else this.#indent = character === '\n' ? 0 : undefined;
    }
    return piece;
  }
}
