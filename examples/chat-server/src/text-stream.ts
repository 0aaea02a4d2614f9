const INCOMPLETE = '\uFFFD';

/** Turns tokens into text as they come, up to the first stop string. */
export class TextStream {
  stopped = false;
  readonly #decode: (tokens: number[]) => string;
  readonly #stops: readonly string[];
  /** The tokens of the last piece. A token's text can depend on them, as a leading space does. */
  #context: number[] = [];
  #undecoded: number[] = [];
  /** Text that may turn out to be the start of a stop string. */
  #held = '';

  constructor(decode: (tokens: number[]) => string, stops: readonly string[]) {
    this.#decode = decode;
    this.#stops = stops;
  }

  /** The text that this token makes certain. */
  push(token: number): string {
    this.#undecoded.push(token);
    const piece = this.#piece();
    // A character's bytes may be spread over several tokens.
    if (piece.endsWith(INCOMPLETE)) return '';
    this.#context = this.#undecoded;
    this.#undecoded = [];

    const text = this.#held + piece;
    const beforeStop = this.#upToStop(text);
    if (this.stopped) return beforeStop;
    let certain = 0;
    while (certain < text.length && !this.#stops.some((stop) => stop.startsWith(text.slice(certain))))
      certain++;
    this.#held = text.slice(certain);
    return text.slice(0, certain);
  }

  /** What is left once no more tokens will come. */
  rest(): string {
    return this.stopped ? '' : this.#upToStop(this.#held + this.#piece());
  }

  #upToStop(text: string): string {
    const found = this.#stops.map((stop) => text.indexOf(stop)).filter((index) => index >= 0);
    this.stopped = found.length > 0;
    return text.slice(0, Math.min(text.length, ...found));
  }

  #piece(): string {
    return this.#decode([...this.#context, ...this.#undecoded]).slice(this.#decode(this.#context).length);
  }
}
