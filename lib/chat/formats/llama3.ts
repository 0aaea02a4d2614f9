// Llama 3.1 to 3.3: the whole reply is {"name": "f", "parameters": {"x": 1}}, perhaps after <|python_tag|>.
import { argumentsPattern } from './format.js';
import { readJsonCall } from './json-call.js';
import type { ToolCallFormat } from './tagged.js';

export const llama3: ToolCallFormat = {
  name: 'llama3',
  // <|python_tag|> is a control token, so it never reaches the parser.
  markers: [],
  stops: ['<|eot_id|>', '<|eom_id|>'],
  singleCall: true,
  *parse(input, output, tools) {
    yield* input.skip('<|python_tag|>');
    const names = new Set(tools.map(({ name }) => name));
    for (;;) {
      // No tag marks a call, so JSON counts as one only if it names one of the tools.
      const unread = yield* readJsonCall(input, output, (name) => names.has(name));
      if (unread !== undefined) {
        output.text(unread);
        break;
      }
      if (!input.ended) output.called();
      yield* input.skip(';');
    }
    yield* input.stream([], output.text);
  },
  pattern: (tool) => [`{"name": ${JSON.stringify(tool.name)}, "parameters": `, argumentsPattern(tool), '}'],
};
