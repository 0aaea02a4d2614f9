// Small templates of our own, one for each shape of call, and what their models write.
import { formatOf } from '../../../lib/chat/formats/index.js';
import { Markers } from '../../../lib/chat/markers.js';
import { ChatTemplate } from '../../../lib/chat/template.js';
import { FAMILIES } from './templates.js';

/** `calls` writes the calls of the message `m`. */
export const templateWith = (calls: string, [open, close] = ['<think>', '</think>']) => `
{%- if tools %}{{ '<|im_start|>tools\n' + tools | tojson + '<|im_end|>\n' }}{% endif %}
{%- for m in messages %}
  {{- '<|im_start|>' + m.role + '\n' }}
  {%- if m.reasoning_content %}{{ '${open}\n' + m.reasoning_content + '${close}' }}{% endif %}
  {{- m.content }}
  {%- if m.tool_calls %}${calls}{% endif %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`;

const each = (call: string, between = '') =>
  `{% for c in m.tool_calls %}{% set f = c.function %}{{ '${between}' if not loop.first }}${call}{% endfor %}`;
const eachKey = (parameter: string) => `{% for k, v in f.arguments | items %}${parameter}{% endfor %}`;
const BARE = '(v if v is string else v | tojson)';
const OBJECT = `{{ {'name': f.name, 'arguments': f.arguments} | tojson }}`;

export const OWN_TEMPLATES = {
  hermes: templateWith(each(`{{ '<tool_call>\n' }}${OBJECT}{{ '\n</tool_call>' }}`, '\n')),
  'qwen-xml': templateWith(
    each(
      `{{ '<tool_call>\n<function=' + f.name + '>\n' }}${eachKey(`{{ '<parameter=' + k + '>\n' + ${BARE} + '\n</parameter>\n' }}`)}{{ '</function>\n</tool_call>' }}`,
      '\n',
    ),
  ),
  gemma4: templateWith(
    each(
      `<|tool_call>call:{{ f.name + '{' }}${eachKey(`{{ k }}:{{ '<|"|>' + v + '<|"|>' if v is string else v }}{{ ',' if not loop.last }}`)}}<tool_call|>`,
    ),
    ['<|channel>thought', '<channel|>'],
  ),
  harmony: '<|channel|><|message|>',
  llama3: templateWith(
    `{% set f = m.tool_calls[0].function %}{{ {'name': f.name, 'parameters': f.arguments} | tojson }}`,
  ),
  list: templateWith(
    `[TOOL_CALLS][${each(`{{ {'name': f.name, 'arguments': f.arguments, 'id': c.id} | tojson }}`, ', ')}]`,
    ['[THINK]', '[/THINK]'],
  ),
  named: templateWith(
    `<|calls|>${each('<|one|>functions.{{ f.name }}:{{ loop.index0 }}<|args|>{{ f.arguments | tojson }}<|done|>')}<|over|>`,
  ),
  keyed: templateWith(
    each(`<tool_call>{{ f.name }}${eachKey(`<key>{{ k }}</key><value>{{ ${BARE} }}</value>`)}</tool_call>`),
  ),
  typed: templateWith(
    `<calls>${each(`<invoke name="{{ f.name }}">${eachKey(`<arg name="{{ k }}" string="{{ v is string | lower }}">{{ ${BARE} }}</arg>`.replace('v is string |', '(v is string) |'))}</invoke>`, '\n')}</calls>`,
  ),
  python: templateWith(
    `<|calls|>[${each(`{{ f.name }}(${eachKey(`{{ k }}={{ [v] | string | trim('[]') if v is string else v }}{{ ', ' if not loop.last }}`)})`, ', ')}]<|over|>`,
  ),
};
export type FormatName = keyof typeof OWN_TEMPLATES;
export const FORMAT_NAMES = Object.keys(OWN_TEMPLATES) as FormatName[];

export function describeTemplate(template: string) {
  const tags = template.match(/<\|[\w"]+\|?>|<\w+\|>/g) ?? [];
  const markers = new Markers({
    tokens: new Map(tags.map((tag, token) => [tag, token])),
    allowedInMessages: [],
  });
  return new ChatTemplate(template, { bos_token: '', eos_token: '<|im_end|>' }, ['<|im_end|>'], markers)
    .description;
}

export const FORMATS = Object.fromEntries(
  FORMAT_NAMES.map((name) => [name, formatOf(describeTemplate(OWN_TEMPLATES[name]))]),
);

type Write = (name: string, args: Record<string, unknown>) => string;

const bare = (value: unknown) => (typeof value === 'string' ? value : JSON.stringify(value));
const joined = (args: object, write: (key: string, value: unknown) => string, between = '') =>
  Object.entries(args)
    .map(([key, value]) => write(key, value))
    .join(between);

function python(value: unknown): string {
  if (typeof value === 'string') return `'${value.replace(/['\\]/g, '\\$&')}'`;
  if (Array.isArray(value)) return `[${value.map(python).join(', ')}]`;
  if (value && typeof value === 'object')
    return `{${joined(value, (key, item) => `${JSON.stringify(key)}: ${python(item)}`, ', ')}}`;
  return value === null ? 'None' : value === true ? 'True' : value === false ? 'False' : String(value);
}

export const CALLS = {
  ...Object.fromEntries(FAMILIES.map(({ format, call }) => [format, call])),
  list: (name, args) =>
    `[TOOL_CALLS][{"name": "${name}", "arguments": ${JSON.stringify(args)}, "id": "a1b2c3d4e"}]`,
  named: (name, args) => `<|calls|><|one|>functions.${name}:0<|args|>${JSON.stringify(args)}<|done|><|over|>`,
  keyed: (name, args) =>
    `<tool_call>${name}${joined(args, (key, value) => `<key>${key}</key><value>${bare(value)}</value>`)}</tool_call>`,
  typed: (name, args) =>
    `<calls><invoke name="${name}">${joined(args, (key, value) => `<arg name="${key}" string="${typeof value === 'string'}">${bare(value)}</arg>`)}</invoke></calls>`,
  python: (name, args) =>
    `<|calls|>[${name}(${joined(args, (key, value) => `${key}=${python(value)}`, ', ')})]<|over|>`,
} satisfies Record<string, Write> as Record<FormatName, Write>;
