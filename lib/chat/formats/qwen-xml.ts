// Qwen 3.5, 3.6 and Qwen3-Coder: <tool_call><function=f><parameter=x>1</parameter></function></tool_call>
// A string has no quotes, so only the tool's schema can tell "1" from 1.
import type { Parsing, Reader } from '../reader.js';
import type { Tool } from '../types.js';
import { argumentsPattern, type Output, optional } from './format.js';
import { parseJson } from './json-call.js';
import { propertiesOf, resolve, typeOf, typesOf } from './schema-types.js';
import { type ToolCallFormat, textAndCalls } from './tagged.js';

const TAGS = ['<tool_call>', '</tool_call>'] as const;
const CLOSE = '</parameter>';
const VALUE_ENDS = [`\n${CLOSE}`, CLOSE];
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

function* readCall(input: Reader, output: Output, tools: readonly Tool[]): Parsing<string | undefined> {
  const space = yield* input.space();
  if (!(yield* input.skip('<function='))) return space;
  const [name, closed] = yield* input.until('>');
  if (!closed) return `${space}<function=${name}`;
  output.call(name);
  const schema = tools.find((tool) => tool.name === name)?.parameters ?? {};
  const properties = propertiesOf(resolve(schema, schema));

  output.arguments('{');
  for (let comma = ''; ; comma = ',') {
    yield* input.space();
    if (!(yield* input.skip('<parameter='))) break;
    const [key] = yield* input.until('>');
    const types = typesOf(properties.get(key), schema);
    output.arguments(`${comma}${JSON.stringify(key)}:`);
    yield* input.skip('\n');
    if (isText(types)) {
      output.arguments('"');
      if (!(yield* input.stream(VALUE_ENDS, (text) => output.arguments(JSON.stringify(text).slice(1, -1)))))
        return;
      output.arguments('"');
    } else {
      const [text, ended] = yield* input.until(...VALUE_ENDS);
      if (!ended) return;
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
  parse: (input, output, tools) => textAndCalls(input, output, TAGS, () => readCall(input, output, tools)),
  pattern(tool) {
    const whole = argumentsPattern(tool);
    const schema = resolve(whole.json, whole.json);
    const required = new Set([schema.required].flat());
    const parameters = Array.from(propertiesOf(schema), ([key, property]) => {
      const before = typesOf(property, whole.json).includes('string') ? CLOSE : undefined;
      const part = { schema: property, path: `${whole.path}.properties.${key}`, before };
      const pattern = [`<parameter=${key}>\n`, { ...whole, part }, `\n${CLOSE}\n`];
      return required.has(key) ? pattern : optional(pattern);
    });
    return [`<tool_call>\n<function=${tool.name}>\n`, parameters, '</function>\n</tool_call>'];
  },
};
