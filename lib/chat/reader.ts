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

  take(length: number): string {
    const taken = this.ahead.slice(0, length);
    this.ahead = this.ahead.slice(length);
    return taken;
  }

  /** The next UTF-16 unit, left unread, or '' at the end. */
  *peek(): Parsing<string> {
    while (this.ahead === '' && !this.ended) yield;
    return this.ahead.slice(0, 1);
  }

  /** Reads `text` if it comes next. */
  *skip(text: string): Parsing<boolean> {
    while (!this.ended && this.ahead.length < text.length && text.startsWith(this.ahead)) yield;
    if (!this.ahead.startsWith(text)) return false;
    this.take(text.length);
    return true;
  }

  *space(): Parsing<string> {
    let space = '';
    while (/\s/.test(yield* this.peek())) space += this.take(1);
    return space;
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
