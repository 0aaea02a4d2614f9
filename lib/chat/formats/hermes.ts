// Qwen 2.5 and 3: <tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>
import { argumentsPattern } from './format.js';
import { readJsonCall } from './json-call.js';
import { type ToolCallFormat, textAndCalls } from './tagged.js';

const TAGS = ['<tool_call>', '</tool_call>'] as const;

export const hermes: ToolCallFormat = {
  name: 'hermes',
  markers: TAGS,
  callOpener: TAGS[0],
  parse: (input, output) => textAndCalls(input, output, TAGS, () => readJsonCall(input, output, () => true)),
  pattern: (tool) => [
    `<tool_call>\n{"name": ${JSON.stringify(tool.name)}, "arguments": `,
    argumentsPattern(tool),
    '}\n</tool_call>',
  ],
};
