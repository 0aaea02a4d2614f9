// Gemma 4: <|tool_call>call:f{x:1,y:<|"|>text<|"|>}<tool_call|>

import { isObject } from '../../checks.js';
import { MAX_NESTING } from '../limits.js';
import type { Parsing, Reader } from '../reader.js';
import type { JsonSchema } from '../types.js';
import { argumentsOf, argumentsPattern, type Output } from './format.js';
import { SchemaTypes } from './schema-types.js';
import { type Tags, type ToolCallFormat, textAndCalls } from './tagged.js';

const TAGS = ['<|tool_call>', '<tool_call|>'] as const;
const QUOTE = '<|"|>';
/** A bare word that is JSON as it stands. */
const LITERAL =
  /^(true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?|"([^"\\\p{Cc}]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*")$/u;

export const GEMMA_THOUGHT: Tags = ['<|channel>thought', '<channel|>'];

/** Turns an object into JSON as it comes, after its opening brace. */
function* readObject(input: Reader, emit: (json: string) => void): Parsing {
  emit('{');
  const open = ['{'];
  let atKey = true;
  while (open.length > 0) {
    yield* input.space();
    const next = yield* input.peek();
    if (next === '') return;
    if ('{}[],:'.includes(next)) {
      if ('{['.includes(next)) open.push(next);
      if ('}]'.includes(next)) open.pop();
      atKey = '{,'.includes(next) && open.at(-1) === '{';
      emit(input.take(1));
    } else if (yield* input.skip(QUOTE)) {
      emit('"');
      if (yield* input.stream([QUOTE], (text) => emit(JSON.stringify(text).slice(1, -1)))) emit('"');
    } else {
      let word = '';
      while (!(atKey ? /^[:}]?$/ : /^[,\]}]?$/).test(yield* input.peek())) word += input.take(1);
      word = word.trim();
      // The template writes Python's None.
      if (!atKey && word === 'None') word = 'null';
      emit(atKey || !LITERAL.test(word) ? JSON.stringify(word) : word);
    }
  }
}

function* readCall(input: Reader, output: Output): Parsing<string | undefined> {
  if (!(yield* input.skip('call:'))) return '';
  const [name, opened] = yield* input.until('{');
  if (!opened) return `call:${name}`;
  output.call(name.trim());
  yield* readObject(input, output.arguments);
  return undefined;
}

/** The template writes one `type` for each property, and fails without it. */
function withTypes(schema: unknown, root: SchemaTypes, depth = 0): JsonSchema {
  if (depth > MAX_NESTING)
    throw new RangeError(`tools are nested more than the limit of ${MAX_NESTING} deep`);
  const inner = (part: unknown) => withTypes(part, root, depth + 1);
  const given = isObject(schema) ? schema : {};
  const types = root.of(given);
  const type =
    typeof given.type === 'string' ? given.type : (types.find((one) => one !== 'null') ?? 'string');
  const properties = Object.entries(isObject(given.properties) ? given.properties : {});
  return {
    ...given,
    type,
    ...(types.includes('null') && { nullable: true }),
    ...(type === 'object' && {
      properties: Object.fromEntries(properties.map(([key, property]) => [key, inner(property)])),
    }),
    ...(isObject(given.items) && { items: inner(given.items) }),
  };
}

export const gemma4: ToolCallFormat = {
  name: 'gemma4',
  markers: [...TAGS, QUOTE],
  callOpener: TAGS[0],
  stops: ['<turn|>', '<|tool_response>'],
  declare: (tool) => ({
    ...tool,
    parameters: tool.parameters && withTypes(argumentsOf(tool), new SchemaTypes(tool.parameters)),
  }),
  parse: (input, output) => textAndCalls(input, output, TAGS, () => readCall(input, output)),
  pattern: (tool) => [`${TAGS[0]}call:${tool.name}`, { ...argumentsPattern(tool), quote: QUOTE }, TAGS[1]],
};
