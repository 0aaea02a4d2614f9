/** A parser, or part of one. It yields whenever it needs more text. */
export type Parsing<Result = void> = Generator<void, Result, void>;

/** The length of the longest suffix of `text` that could be the start of one of `markers`. */
export function partialLength(text: string, markers: readonly string[]): number {
  let longest = 0;
  for (const marker of markers) {
    for (let length = Math.min(marker.length - 1, text.length); length > longest; length--) {
      if (marker[0] === text[text.length - length] && marker.startsWith(text.slice(-length)))
        longest = length;
    }
  }
  return longest;
}

/** The earliest of `markers` in `text`. Of two that start together, the one listed first. */
export function findFirst(
  text: string,
  markers: readonly string[],
): { marker: string; at: number } | undefined {
  let first: { marker: string; at: number } | undefined;
  for (const marker of markers) {
    const at = text.indexOf(marker);
    if (at >= 0 && (!first || at < first.at)) first = { marker, at };
  }
  return first;
}

/** Text that is still arriving, for a parser that is written as if it were all there. */
export class Reader {
  /** What has arrived and has not been read. */
  ahead = '';
  /** Whether all has arrived. */
  ended = false;

  #recorded: string | undefined;

  /** Keeps what is read from now on. */
  record(): void {
    this.#recorded = '';
  }

  /** Returns what has been read since `record`. */
  stopRecording(): string {
    const recorded = this.#recorded ?? '';
    this.#recorded = undefined;
    return recorded;
  }

  /** Makes the text that was read last unread. */
  putBack(text: string): void {
    this.#recorded = this.#recorded?.slice(0, this.#recorded.length - text.length);
    this.ahead = text + this.ahead;
  }

  take(length: number): string {
    const taken = this.ahead.slice(0, length);
    if (this.#recorded !== undefined) this.#recorded += taken;
    this.ahead = this.ahead.slice(length);
    return taken;
  }

  /** The next UTF-16 unit, left unread, or '' at the end. */
  *peek(): Parsing<string> {
    while (this.ahead === '' && !this.ended) yield;
    return this.ahead.slice(0, 1);
  }

  /** Whether `text` comes next. */
  *isAt(text: string): Parsing<boolean> {
    while (!this.ended && this.ahead.length < text.length && text.startsWith(this.ahead)) yield;
    return this.ahead.startsWith(text);
  }

  /** Reads `text` if it comes next. */
  *skip(text: string): Parsing<boolean> {
    if (!(yield* this.isAt(text))) return false;
    this.take(text.length);
    return true;
  }

  /** Reads for as long as each UTF-16 unit matches. */
  *while(unit: RegExp): Parsing<string> {
    let text = '';
    for (let next = yield* this.peek(); next && unit.test(next); next = yield* this.peek())
      text += this.take(1);
    return text;
  }

  space(): Parsing<string> {
    return this.while(/\s/);
  }

  /** Hands on the text before the first marker as soon as it is certain. Reads that marker, and returns it. */
  *stream(markers: readonly string[], emit: (text: string) => void): Parsing<string | undefined> {
    for (;;) {
      const found = findFirst(this.ahead, markers);
      const held = this.ended ? 0 : partialLength(this.ahead, markers);
      // A longer marker that started earlier may yet turn up.
      const certain = found && found.at <= this.ahead.length - held ? found : undefined;
      const text = this.take(certain?.at ?? this.ahead.length - held);
      if (text !== '') emit(text);
      if (certain) return this.take(certain.marker.length);
      if (this.ended) return undefined;
      yield;
    }
  }

  /** The text before the first marker, and that marker. */
  *until(...markers: string[]): Parsing<[text: string, marker: string | undefined]> {
    let text = '';
    const marker = yield* this.stream(markers, (piece) => (text += piece));
    return [text, marker];
  }
}
