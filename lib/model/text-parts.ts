// Cuts a text for the tokenizer. All requests share its thread, so a long text must go in short parts.

/** In UTF-16 units. */
export const PART_LENGTH = 2 ** 15;
/**
 * The longest run of letters, digits, whitespace or punctuation in one part. A tokenizer takes such a run as
 * one word, and a very long word is slow, or overflows the stack in some of llama.cpp's regular expressions.
 * 1020 is a multiple of 3, since some tokenizers group digits in threes.
 */
const RUN_LENGTH = 1020;
const RUNS = new RegExp(
  ['[\\p{L}\\p{M}]', '\\p{N}', '\\s', '[^\\p{L}\\p{M}\\p{N}\\s]']
    .map((kind) => `${kind}{1,${RUN_LENGTH}}`)
    .join('|'),
  'gu',
);

/** Cuts long runs, and otherwise before a word's space, where a tokenizer would cut too. */
export function* cut(text: string): Generator<string> {
  let start = 0;
  if (text.length > RUN_LENGTH) {
    for (const { 0: run, index } of text.matchAll(RUNS)) {
      const length = index - start;
      const atWord =
        length >= PART_LENGTH / 2 && run === ' ' && /^\p{L} \p{L}/u.test(text.slice(index - 1, index + 2));
      const end =
        run.length >= RUN_LENGTH ? index + run.length : atWord || length >= PART_LENGTH ? index : start;
      if (end > start) yield text.slice(start, end);
      start = end;
    }
  }
  if (start < text.length) yield text.slice(start);
}
