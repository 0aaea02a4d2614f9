// gpt-oss. A reply is several messages, each with a header that names its channel and any recipient:
// <|channel|>analysis<|message|>…<|end|><|start|>assistant<|channel|>commentary to=functions.f<|message|>{"x":1}
import { argumentsPattern, type Format, optional, type Pattern } from './format.js';
import { streamValue } from './json-call.js';

const FINAL = '<|channel|>final<|message|>';
const END = '<|end|>';

export const harmony: Format = {
  name: 'harmony',
  markers: ['<|start|>', '<|channel|>', '<|constrain|>', '<|message|>', END],
  allowedInMessages: [],
  stops: ['<|return|>', '<|call|>'],
  closer: END,
  singleCall: true,
  declare: (tool) => ({ ...tool, description: tool.description ?? '' }),
  replyPrefix: () => '',
  skipReasoning: () => FINAL,

  *parse(input, output, tools, answersInJson) {
    for (;;) {
      const [header, opened] = yield* input.until('<|message|>');
      if (!opened) return header.includes('<|') ? undefined : output.text(header);
      const [, recipient] = /to=(?:functions\.)?([^\s<]+)/.exec(header) ?? [];
      const calls = recipient !== undefined && tools.length > 0;
      if (calls) output.call(recipient);
      const said = header.includes('<|channel|>analysis') ? output.reasoning : output.text;
      // A string within JSON may spell the marker.
      if (calls && (yield* input.peek()) === '{') yield* streamValue(input, output.arguments);
      const ends = answersInJson && `${header}<|message|>`.endsWith(FINAL) ? [] : [END];
      if (!(yield* input.stream(ends, calls ? output.arguments : said))) return;
      if (calls) output.called();
    }
  },

  pattern({ tools, answer }) {
    const bodies = tools.map(
      (tool): Pattern => [
        {
          oneOf: [
            `<|channel|>commentary to=functions.${tool.name} <|constrain|>json<|message|>`,
            ` to=functions.${tool.name}<|channel|>commentary json<|message|>`,
          ],
        },
        argumentsPattern(tool),
      ],
    );
    if (answer !== undefined) bodies.push([FINAL, answer]);
    return [
      optional(['<|channel|>analysis<|message|>', { through: END }, '<|start|>assistant']),
      { oneOf: bodies },
    ];
  },
};
