// gpt-oss. A reply is several messages, each with a header that names its channel and any recipient:
// <|channel|>analysis<|message|>…<|end|><|start|>assistant<|channel|>commentary to=functions.f<|message|>{"x":1}
import { argumentsPattern, type Format, optional, type Pattern, SPACE } from './format.js';
import { readValue } from './values.js';

const FINAL = '<|channel|>final<|message|>';
const END = '<|end|>';

export const harmony: Format = {
  name: 'harmony',
  markers: ['<|start|>', '<|channel|>', '<|constrain|>', '<|message|>', END],
  stops: ['<|return|>', '<|call|>'],
  closer: END,
  replyPrefix: () => '',
  skipReasoning: () => FINAL,

  *parse(input, output, tools, answersInJson) {
    for (;;) {
      const [header, opened] = yield* input.until('<|message|>');
      if (!opened) return header.includes('<|') ? undefined : output.text(header);
      const [, prefix, recipient = ''] = /to=(functions\.)?([^\s<]+)/.exec(header) ?? [];
      // A model may address its answer, as with `to=assistant`.
      if (tools.length > 0 && (prefix || tools.some(({ name }) => name === recipient))) {
        output.call(recipient);
        if (!(yield* readValue(input, output.arguments))) return;
        output.argumentsEnded();
        if (!(yield* input.until(END))[1]) return;
        output.called();
        continue;
      }
      const said = header.includes('<|channel|>analysis') ? output.reasoning : output.text;
      const ends = answersInJson && `${header}<|message|>`.endsWith(FINAL) ? [] : [END];
      if (!(yield* input.stream(ends, said))) return;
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

  freePattern({ tools }) {
    const channel = optional(['<|channel|>', { oneOf: ['commentary', 'analysis'] }]);
    const header: Pattern = {
      rule: [
        channel,
        SPACE,
        optional(['<|constrain|>', SPACE]),
        { oneOf: ['json', 'code', ''] },
        '<|message|>',
      ],
    };
    const call = { oneOf: tools.map((tool) => [tool.name, header, argumentsPattern(tool)]) };
    return { free: new Map([[' to=functions.', [call, { oneOf: [END, { end: true }] }]]]) };
  },
};
