// A call that is written as a JSON object with a name and arguments.
import { parseJson } from '../limits.js';
import type { Parsing, Reader } from '../reader.js';
import type { Output } from './format.js';

/** Hands on one string, object or array as it comes. Says whether it was whole. */
export function* streamValue(input: Reader, emit: (text: string) => void): Parsing<boolean> {
  let depth = 0;
  let inString = false;
  let escaped = false;
  while (yield* input.peek()) {
    const { ahead } = input;
    let piece = '';
    for (let at = 0; at < ahead.length; at++) {
      const character = ahead[at] as string;
      // Models put bare line breaks into strings, which JSON forbids.
      piece += inString && !escaped && character < ' ' ? JSON.stringify(character).slice(1, -1) : character;
      if (escaped) escaped = false;
      else if (character === '"') inString = !inString;
      else if (inString) escaped = character === '\\';
      else if ('{['.includes(character)) depth++;
      else if ('}]'.includes(character)) depth--;
      if (depth > 0 || inString) continue;
      input.take(at + 1);
      emit(piece);
      return true;
    }
    input.take(ahead.length);
    emit(piece);
  }
  return false;
}

/** Returns what it read if that was no call. The arguments stream if the name comes first, as it usually does. */
export function* readJsonCall(
  input: Reader,
  output: Output,
  accepts: (name: string) => boolean,
): Parsing<string | undefined> {
  let read = yield* input.space();
  let name: string | undefined;
  let early = '';
  let streamed = false;
  function* punctuation(mark: string): Parsing<boolean> {
    read += yield* input.space();
    if (!(yield* input.skip(mark))) return false;
    read += mark;
    read += yield* input.space();
    return true;
  }
  function* value(): Parsing<string> {
    let text = '';
    yield* streamValue(input, (piece) => (text += piece));
    read += text;
    return text;
  }

  for (
    let more = yield* punctuation('{');
    more && (yield* input.peek()) === '"';
    more = yield* punctuation(',')
  ) {
    const key = parseJson(yield* value());
    if (!(yield* punctuation(':'))) break;
    if (key === 'name' && name === undefined) {
      const given = parseJson(yield* value());
      if (typeof given !== 'string' || !accepts(given)) break;
      name = given;
      output.call(name);
    } else if (key !== 'arguments' && key !== 'parameters') {
      if (key !== 'type') break;
      yield* value();
    } else if (name !== undefined && (yield* input.peek()) === '{') {
      streamed = true;
      yield* streamValue(input, output.arguments);
    } else {
      // Some models put the arguments into a string.
      const text = yield* value();
      const parsed = parseJson(text);
      early = typeof parsed === 'string' ? parsed : text;
    }
  }
  if (name === undefined) return read;
  const whole = yield* punctuation('}');
  if (!streamed && (whole || early)) output.arguments(early || '{}');
  return undefined;
}
