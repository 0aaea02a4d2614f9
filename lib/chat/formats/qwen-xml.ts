// Qwen 3.5, 3.6 and Qwen3-Coder: <tool_call><function=f><parameter=x>1</parameter></function></tool_call>
// A string has no quotes, so only the tool's schema can tell "1" from 1.
import { memo } from '../../grammar/memo.js';
import { parseJson } from '../limits.js';
import type { Parsing, Reader } from '../reader.js';
import { argumentsPattern, type Output } from './format.js';
import { SchemaTypes, typeOf } from './schema-types.js';
import { type ToolCallFormat, textAndCalls } from './tagged.js';

const TAGS = ['<tool_call>', '</tool_call>'] as const;
const CLOSE = '</parameter>';

/** The templates write values with Python's `str`, and so the models do. */
const PYTHON = new Map([
  ['True', 'true'],
  ['False', 'false'],
  ['None', 'null'],
]);

const isText = (types: string[]) => types.length > 0 && types.every((type) => type === 'string');

function toJson(text: string, types: string[]): string {
  const json = PYTHON.get(text.trim()) ?? text.trim();
  const value = parseJson(json);
  const fits = types.includes(typeOf(value)) ? typeof value !== 'string' : !types.includes('string');
  // The model's own digits are kept, as a double may not hold them.
  return value !== undefined && fits ? json : JSON.stringify(text);
}

/** Hands on a value without the line break before its end, and says whether it ended. */
function* streamValue(input: Reader, emit: (text: string) => void): Parsing<boolean> {
  let held = '';
  const ended = yield* input.stream([CLOSE], (piece) => {
    const text = held + piece;
    held = text.endsWith('\n') ? '\n' : '';
    emit(held ? text.slice(0, -1) : text);
  });
  if (!ended) emit(held);
  return Boolean(ended);
}

function* readCall(
  input: Reader,
  output: Output,
  schemaOf: (tool: string) => SchemaTypes,
): Parsing<string | undefined> {
  const space = yield* input.space();
  if (!(yield* input.skip('<function='))) return space;
  const [name, closed] = yield* input.until('>');
  if (!closed) return `${space}<function=${name}`;
  output.call(name);
  const schema = schemaOf(name);

  output.arguments('{');
  for (let comma = ''; ; comma = ',') {
    yield* input.space();
    if (!(yield* input.skip('<parameter='))) break;
    const [key] = yield* input.until('>');
    const types = schema.ofParameter(key);
    output.arguments(`${comma}${JSON.stringify(key)}:`);
    yield* input.skip('\n');
    if (isText(types)) {
      output.arguments('"');
      if (!(yield* streamValue(input, (text) => output.arguments(JSON.stringify(text).slice(1, -1))))) return;
      output.arguments('"');
    } else {
      let text = '';
      if (!(yield* streamValue(input, (piece) => (text += piece)))) return;
      output.arguments(toJson(text, types));
    }
  }
  if (yield* input.skip('</function>')) output.arguments('}');
  return undefined;
}

export const qwenXml: ToolCallFormat = {
  name: 'qwen-xml',
  markers: TAGS,
  callOpener: TAGS[0],
  parse(input, output, tools) {
    const given = new Map(tools.toReversed().map(({ name, parameters }) => [name, parameters]));
    const known = new Map<string, SchemaTypes>();
    const schemaOf = (name: string) => memo(known, name, () => new SchemaTypes(given.get(name) ?? {}));
    return textAndCalls(input, output, TAGS, () => readCall(input, output, schemaOf));
  },
  pattern(tool) {
    const whole = argumentsPattern(tool);
    const schema = new SchemaTypes(whole.json);
    // A string goes without quotes only where the parser will take it for one.
    const tagsOf = (key: string) => ({
      open: `<parameter=${key}>\n`,
      close: `\n${CLOSE}\n`,
      stringEnd: schema.ofParameter(key).includes('string') ? CLOSE : undefined,
    });
    return [`<tool_call>\n<function=${tool.name}>\n`, { ...whole, tagsOf }, '</function>\n</tool_call>'];
  },
};
