// Chat templates, and how each family of models writes its replies.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

/** Our own, with reasoning and with calls as JSON in tags. It keeps the reasoning of earlier replies. */
export const TEMPLATE = `
{%- if tools %}{{ '<|im_start|>tools\n' + tools | tojson + '<|im_end|>\n' }}{% endif %}
{%- for m in messages %}
  {{- '<|im_start|>' + m.role + (' ' + m.name if m.name else '') + '\n' }}
  {%- if m.reasoning_content %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{% endif %}
  {{- m.content }}
  {%- for call in m.tool_calls or [] %}
    {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' + call.function.arguments | tojson + '}\n</tool_call>' }}
  {%- endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' }}
  {%- if enable_thinking is defined and not enable_thinking %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
{%- endif %}`;

/** A folder of published templates, which are not ours to ship. Tests that need them are skipped without it. */
export const TEMPLATES = process.env.PAGEWISE_TEMPLATES;

export function realTemplate(name: string): string | undefined {
  return TEMPLATES ? readFileSync(join(TEMPLATES, `${name}.jinja`), 'utf8') : undefined;
}

type Arguments = Record<string, unknown>;

/** A reply is `think(…)`, and then `answer(…)` or `call(…)`. */
export interface Family {
  /** For `realTemplate`. */
  template: string;
  format: string;
  /** Whether the template leaves the model to reason. If not, `think` gives nothing. */
  reasons: boolean;
  think(text: string): string;
  answer(text: string): string;
  call(name: string, args: Arguments): string;
}

const entries = (args: object, write: (key: string, value: unknown) => string) =>
  Object.entries(args).map(([key, value]) => write(key, value));

function gemmaValue(value: unknown): string {
  if (typeof value === 'string') return `<|"|>${value}<|"|>`;
  if (Array.isArray(value)) return `[${value.map(gemmaValue)}]`;
  if (value && typeof value === 'object')
    return `{${entries(value, (key, item) => `${key}:${gemmaValue(item)}`)}}`;
  return String(value);
}

const plain = { reasons: false, think: () => '', answer: (text: string) => text };

export const HERMES: Family = {
  ...plain,
  template: 'qwen3',
  format: 'hermes',
  reasons: true,
  think: (text) => `<think>\n${text}\n</think>\n\n`,
  call: (name, args) =>
    `<tool_call>\n{"name": "${name}", "arguments": ${JSON.stringify(args)}}\n</tool_call>`,
};

const XML: Family = {
  ...plain,
  template: 'Qwen3-Coder',
  format: 'qwen-xml',
  call(name, args) {
    const parameters = entries(
      args,
      (key, value) =>
        `<parameter=${key}>\n${typeof value === 'string' ? value : JSON.stringify(value)}\n</parameter>\n`,
    );
    return `<tool_call>\n<function=${name}>\n${parameters.join('')}</function>\n</tool_call>`;
  },
};
const THINKING_XML = { ...XML, reasons: true, think: (text: string) => `${text}\n</think>\n\n` };

const LLAMA: Family = {
  ...plain,
  template: 'llama3_1',
  format: 'llama3',
  call: (name, args) => `{"name": "${name}", "parameters": ${JSON.stringify(args)}}`,
};

export const FAMILIES: Family[] = [
  { ...HERMES, ...plain, template: 'qwen2_5' },
  HERMES,
  XML,
  { ...THINKING_XML, template: 'qwen3_5_think' },
  { ...THINKING_XML, template: 'qwen3_6' },
  {
    ...plain,
    template: 'google-gemma-4-31B-it',
    format: 'gemma4',
    call: (name, args) => `<|tool_call>call:${name}${gemmaValue(args)}<tool_call|>`,
  },
  {
    template: 'gptoss',
    format: 'harmony',
    reasons: true,
    think: (text) => `<|channel|>analysis<|message|>${text}<|end|><|start|>assistant`,
    answer: (text) => `<|channel|>final<|message|>${text}`,
    call: (name, args) =>
      `<|channel|>commentary to=functions.${name} <|constrain|>json<|message|>${JSON.stringify(args)}`,
  },
  LLAMA,
  { ...LLAMA, template: 'llama3_2' },
];
