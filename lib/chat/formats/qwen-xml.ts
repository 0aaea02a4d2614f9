// Qwen 3.5, 3.6 and Qwen3-Coder: <tool_call><function=f><parameter=x>1</parameter></function></tool_call>
// A string has no quotes, so only the tool's schema can tell "1" from 1.
import type { Parsing, Reader } from '../reader.js';
import type { JsonSchema, Tool } from '../types.js';
import { argumentsOf, type Output, optional, type Pattern } from './format.js';
import { parseJson } from './json-call.js';
import { propertiesOf, resolve, standalone, typeOf, typesOf } from './schema-types.js';
import { type ToolCallFormat, textAndCalls } from './tagged.js';

const TAGS = ['<tool_call>', '</tool_call>'] as const;
const VALUE_END = '\n</parameter>';
const VALUE_ENDS = [VALUE_END, '</parameter>'];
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

function valuePattern(property: unknown, root: JsonSchema): Pattern {
  const types = typesOf(property, root);
  if (!types.includes('string')) return [{ json: standalone(property, root) }, VALUE_END];
  const schema = resolve(property, root);
  const choices = 'const' in schema ? [schema.const] : schema.enum;
  return Array.isArray(choices) ? [{ oneOf: choices.map(String) }, VALUE_END] : { through: VALUE_END };
}

export const qwenXml: ToolCallFormat = {
  name: 'qwen-xml',
  markers: TAGS,
  callOpener: TAGS[0],
  parse: (input, output, tools) => textAndCalls(input, output, TAGS, () => readCall(input, output, tools)),
  pattern(tool) {
    const root = argumentsOf(tool);
    const schema = resolve(root, root);
    const parameters = Array.from(propertiesOf(schema), ([key, property]) => {
      const pattern = [`<parameter=${key}>\n`, valuePattern(property, root), '\n'];
      return [schema.required].flat().includes(key) ? pattern : optional(pattern);
    });
    return [`<tool_call>\n<function=${tool.name}>\n`, parameters, '</function>\n</tool_call>'];
  },
};
