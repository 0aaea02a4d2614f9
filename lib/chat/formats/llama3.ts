// Llama 3.1 to 3.3: the whole reply is {"name": "f", "parameters": {"x": 1}}, perhaps after <|python_tag|>.
import { argumentsOf } from './format.js';
import { readJsonCall } from './json-call.js';
import type { Calls } from './tagged.js';

export const llama3: Calls = {
  name: 'llama3',
  // <|python_tag|> is a control token, so it never reaches the parser.
  markers: [],
  stops: ['<|eot_id|>', '<|eom_id|>'],
  singleCall: true,
  *parse(input, output, tools) {
    yield* input.skip('<|python_tag|>');
    for (;;) {
      // Nothing but its name tells a call from an answer in JSON.
      const unread = yield* readJsonCall(input, output, (name) => tools.some((tool) => tool.name === name));
      if (unread !== undefined) {
        output.text(unread);
        break;
      }
      if (!input.ended) output.called();
      yield* input.skip(';');
    }
    yield* input.stream([], output.text);
  },
  shape: (tool) => [
    `{"name": ${JSON.stringify(tool.name)}, "parameters": `,
    { json: argumentsOf(tool) },
    '}',
  ],
};
