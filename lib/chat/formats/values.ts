// Reads a value in JSON, in Python's notation or in Gemma's, and hands it on as JSON while it comes. Whatever the
// model writes, a value that ends is valid JSON.
import type { Parsing, Reader } from '../reader.js';

type Emit = (json: string) => void;

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const WORDS = new Map(
  Object.entries({ true: 'true', false: 'false', null: 'null', True: 'true', False: 'false', None: 'null' }),
);

export const inString = (text: string) => JSON.stringify(text).slice(1, -1);

/** The JSON of a number, a boolean or null. The model's own digits are kept, as a double may not hold them. */
export const literalOf = (word: string) => (NUMBER.test(word) ? word : WORDS.get(word));

/** After a backslash. One that escapes nothing is kept, as Python keeps it. */
function* readEscape(input: Reader): Parsing<string> {
  const letter = yield* input.peek();
  if (letter === "'") return input.take(1);
  if (/["\\/bfnrt]/.test(letter)) return `\\${input.take(1)}`;
  while (letter === 'u' && input.ahead.length < 5 && !input.ended) yield;
  return /^u[\da-f]{4}/i.test(input.ahead) ? `\\${input.take(5)}` : '\\\\';
}

/** Says whether a string came next, and `undefined` if it did not end. */
function* readString(input: Reader, emit: Emit, rawQuote: string | undefined): Parsing<boolean | undefined> {
  const next = yield* input.peek();
  const quote = next === '"' || next === "'" ? next : rawQuote;
  if (quote === undefined || !(yield* input.skip(quote))) return false;
  emit('"');
  for (;;) {
    const end: string | undefined = yield* input.stream(
      quote === rawQuote ? [quote] : [quote, '\\'],
      (text) => emit(inString(text)),
    );
    if (end === undefined) return undefined;
    emit(end === quote ? '"' : yield* readEscape(input));
    if (end === quote) return true;
  }
}

/** Says whether the value ended. `(a=1)` is an object. Strings may also stand between two of `rawQuote`. */
export function* readValue(input: Reader, emit: Emit, rawQuote?: string): Parsing<boolean> {
  yield* input.space();
  const isPython = (yield* input.peek()) === '(';
  const [keyCharacter, wordCharacter] = isPython
    ? [/[^:=,{}[\]()<]/, /[^,{}[\]()<]/]
    : [/[^:,{}[\]<]/, /[^,{}[\]<]/];
  const closers: string[] = [];
  // What the innermost container lacks next. A comma is held back until an item follows it.
  let wants: 'item' | 'colon' | 'value' | 'comma' = 'value';
  let comma = '';
  const finishMember = () => {
    if (closers.length > 0) emit(wants === 'colon' ? ':null' : wants === 'value' ? 'null' : '');
  };
  do {
    const space = (yield* input.space()).replace(/[^ \n\t]/g, '');
    const next = yield* input.peek();
    if (next === '') return false;
    const isTag = next === '<' && !(rawQuote && (yield* input.isAt(rawQuote)));
    if (closers.length > 0 && ('}]'.includes(next) || (isPython && next === ')') || isTag)) {
      // A tag ends everything that the model has left open.
      if (!isTag) input.take(1);
      finishMember();
      emit(space + (closers.pop() as string));
      [wants, comma] = ['comma', ''];
    } else if (next === ',' && closers.length > 0) {
      input.take(1);
      finishMember();
      if (wants !== 'item') [wants, comma] = ['item', ','];
    } else if (wants === 'colon' && (next === ':' || next === '=')) {
      input.take(1);
      emit(':');
      wants = 'value';
    } else {
      const isKey: boolean = closers.at(-1) === '}' && (wants === 'item' || wants === 'comma');
      emit((wants === 'comma' ? ',' : wants === 'colon' ? ':' : comma) + space);
      comma = '';
      if ('{['.includes(next) || (isPython && next === '(')) {
        const isObject = input.take(1) === '{' || (next === '(' && closers.length === 0);
        emit((isKey ? '"":' : '') + (isObject ? '{' : '['));
        closers.push(isObject ? '}' : ']');
        wants = 'item';
        continue;
      }
      const wasString = yield* readString(input, emit, rawQuote);
      if (wasString === undefined) return false;
      if (!wasString) {
        const word = (input.take(1) + (yield* input.while(isKey ? keyCharacter : wordCharacter))).trim();
        emit((isKey ? undefined : literalOf(word)) ?? JSON.stringify(word));
      }
      wants = isKey ? 'colon' : 'comma';
    }
  } while (closers.length > 0);
  return true;
}
