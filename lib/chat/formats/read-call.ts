// Reads one call, in each of the shapes of syntax.ts. The name and the arguments go out as they come.
import { isObject } from '../../checks.js';
import { memo } from '../../grammar/memo.js';
import { parseJson } from '../limits.js';
import { type Parsing, Reader } from '../reader.js';
import type { Tool } from '../types.js';
import type { Output } from './format.js';
import { SchemaTypes, typeOf } from './schema-types.js';
import { type CallSyntax, type ObjectCall, skipLoosely, stringEndsOf, type TaggedCall } from './syntax.js';
import { inString, literalOf, readValue } from './values.js';

/** 'none' has read nothing, and 'cut' has started a call whose arguments never ended. */
export type Outcome = 'whole' | 'cut' | 'none';

/** A whole text as JSON, if it is one value. */
function jsonOf(text: string): string | undefined {
  const input = Object.assign(new Reader(), { ahead: text, ended: true });
  let json = '';
  const isWhole = readValue(input, (piece) => (json += piece)).next().value;
  return isWhole && input.ahead === '' ? json : undefined;
}

/** Only the tool's schema can tell a bare "1" from 1. No `types` means any. */
function typed(text: string, types: readonly string[]): string {
  const word = text.trim();
  const isCode = types.length > 0 && !types.includes('string');
  const json =
    literalOf(word) ??
    (parseJson(word) !== undefined ? word : isCode && /^[[{']/.test(word) ? jsonOf(word) : undefined);
  const value = json === undefined ? undefined : parseJson(json);
  const fits = isCode || ((types.length === 0 || types.includes(typeOf(value))) && typeof value !== 'string');
  return json !== undefined && value !== undefined && fits ? json : JSON.stringify(text);
}

export class CallReader {
  readonly #syntax: CallSyntax;
  readonly #tools: ReadonlyMap<string, Tool>;
  readonly #types = new Map<string, SchemaTypes>();

  constructor(syntax: CallSyntax, tools: readonly Tool[]) {
    this.#syntax = syntax;
    this.#tools = new Map(tools.toReversed().map((tool) => [tool.name, tool]));
  }

  isTool(name: string): boolean {
    return this.#tools.has(name);
  }

  *read(input: Reader, output: Output): Parsing<Outcome> {
    const { call } = this.#syntax;
    if (call.shape === 'object') return yield* this.#readObject(call, input, output);
    const space = yield* input.space();
    let name = yield* input.while(/[\p{L}\p{N}_.-]/u);
    // A tool's name may have other characters too.
    for (let next = yield* input.peek(); next && this.#startsName(name + next); next = yield* input.peek())
      name += input.take(1);
    if (name === '' || (yield* input.peek()) === '' || !(yield* skipLoosely(input, call.afterName))) {
      input.putBack(space + name);
      return 'none';
    }
    output.call(name);
    if (call.shape === 'tagged') return yield* this.#readTagged(call, name, input, output);
    yield* input.space();
    const next = yield* input.peek();
    if (next === '') return 'cut';
    if (next === '{' || next === '(')
      return (yield* readValue(input, output.arguments, call.quote)) ? 'whole' : 'cut';
    output.arguments('{}');
    return 'whole';
  }

  #startsName(start: string): boolean {
    for (const name of this.#tools.keys()) if (name.startsWith(start)) return true;
    return false;
  }

  /** The arguments stream if the name comes first, as it usually does. */
  *#readObject(
    { nameKey, argumentsKey, idKey }: ObjectCall,
    input: Reader,
    output: Output,
  ): Parsing<Outcome> {
    let name: string | undefined;
    let [early, hasStreamed] = ['{}', false];
    const value = function* (): Parsing<string> {
      let json = '';
      return (yield* readValue(input, (piece) => (json += piece))) ? json : '';
    };
    input.record();
    for (let mark = '{'; yield* skipLoosely(input, mark); mark = ',') {
      yield* input.space();
      const key = (yield* input.peek()) === '"' ? parseJson(yield* value()) : undefined;
      if (key === undefined || !(yield* skipLoosely(input, ':'))) break;
      yield* input.space();
      const isArguments = key === argumentsKey || key === 'arguments' || key === 'parameters';
      if (key === nameKey && name === undefined) {
        const given = parseJson(yield* value());
        // With no tag to mark a call, JSON counts as one only if it names one of the tools.
        if (typeof given !== 'string' || (this.#syntax.open === '' && !this.isTool(given))) break;
        name = given;
        input.stopRecording();
        output.call(name);
      } else if (!isArguments || hasStreamed) {
        if (name === undefined && key !== 'type' && key !== idKey) break;
        yield* value();
      } else if (name !== undefined && (yield* input.peek()) === '{') {
        if (!(yield* readValue(input, output.arguments))) return 'cut';
        hasStreamed = true;
      } else {
        // Some models put the arguments into a string.
        const json = yield* value();
        const parsed = parseJson(json);
        early = typeof parsed === 'string' ? parsed : json;
      }
    }
    if (name === undefined) {
      input.putBack(input.stopRecording());
      return 'none';
    }
    const isClosed = yield* skipLoosely(input, '}');
    if (hasStreamed) return 'whole';
    if (!isClosed || !isObject(parseJson(early))) return 'cut';
    output.arguments(early);
    return 'whole';
  }

  *#readTagged(call: TaggedCall, name: string, input: Reader, output: Output): Parsing<Outcome> {
    const schema = memo(this.#types, name, () => new SchemaTypes(this.#tools.get(name)?.parameters ?? {}));
    const { ofString, ofOther } = call.afterKey;
    const plainEnds = stringEndsOf(call, this.#syntax.tail);
    output.arguments('{');
    for (let comma = ''; yield* skipLoosely(input, call.beforeKey); comma = ',') {
      const [key, mark] = yield* input.until(ofString.trim().slice(0, 1));
      input.putBack(mark ?? '');
      const isString = yield* skipLoosely(input, ofString);
      if (!isString && !(yield* skipLoosely(input, ofOther))) return 'cut';
      if (ofString.endsWith('\n')) yield* input.skip('\n');
      const isWrapped = call.mayUseCdata && (yield* input.skip('<![CDATA['));
      const wrappedEnds = isWrapped
        ? Array.from(plainEnds, ([end, own]) => [`]]>${end}`, 3 + own] as const)
        : [];
      const ends = new Map([...wrappedEnds, ...plainEnds]);
      const types =
        ofString !== ofOther && isString
          ? ['string']
          : schema.ofParameter(key.trim()).filter((type) => isString || type !== 'string');
      const streams = types.length === 1 && types[0] === 'string';
      output.arguments(`${comma}${JSON.stringify(key.trim())}:${streams ? '"' : ''}`);

      // A line break is held back, since before an end with no tag it is no part of the value.
      let text = '';
      const end = yield* input.stream([...ends.keys()], (piece) => {
        text += piece;
        if (!streams) return;
        const held = text.endsWith('\n') ? '\n' : '';
        output.arguments(inString(text.slice(0, text.length - held.length)));
        text = held;
      });
      if (end === undefined) return 'cut';
      input.putBack(end.slice(ends.get(end)));
      if (ends.get(end) === 0) text = text.replace(/\n$/, '');
      output.arguments(streams ? `${inString(text)}"` : typed(text, types));
    }
    yield* input.space();
    if ((yield* input.peek()) === '') return 'cut';
    output.arguments('}');
    return 'whole';
  }
}
