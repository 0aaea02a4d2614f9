// The common kind of reply: reasoning between two tags, and then text in which a tag starts each call.
import type { Parsing, Reader } from '../reader.js';
import type { Tool } from '../types.js';
import { type Format, type Output, optional, type Pattern } from './format.js';

export interface ToolCallFormat
  extends Partial<Pick<Format, 'stops' | 'callOpener' | 'singleCall' | 'declare'>> {
  name: string;
  markers: readonly string[];
  /** Reads all that follows the reasoning. */
  parse(input: Reader, output: Output, tools: readonly Tool[]): Parsing;
  pattern(tool: Tool): Pattern;
}

export type Tags = readonly [open: string, close: string];

export const THINK: Tags = ['<think>', '</think>'];

/** Bounded, or a small model could write whitespace for ever. */
const SPACE: Pattern = Array(3).fill({ oneOf: [' ', '\n', ''] });

/**
 * Parses alternating text and calls. `readCall` starts after the tag, and returns what it read if that was no
 * call.
 */
export function* textAndCalls(
  input: Reader,
  output: Output,
  [open, close]: Tags,
  readCall: () => Parsing<string | undefined>,
): Parsing {
  while (yield* input.stream([open], output.text)) {
    const unread = yield* readCall();
    if (unread !== undefined) {
      output.text(open + unread);
    } else if ((yield* input.until(close))[1]) {
      output.called();
    }
  }
}

export function taggedFormat(template: string, [open, close]: Tags, calls?: ToolCallFormat): Format {
  function replyPrefix(prompt: string): string {
    const at = prompt.lastIndexOf(open);
    const inside = prompt.slice(at + open.length).trim();
    return at >= 0 && (inside === '' || inside === close) ? prompt.slice(at) : '';
  }
  const isOpen = (written: string) => written.trim() === open;
  const reasons = template.includes(open) || template.includes(close);
  return {
    name: calls?.name,
    markers: [open, close, ...(calls?.markers ?? [])],
    allowedInMessages: [...THINK, '<tool_call>', '</tool_call>'],
    stops: calls?.stops ?? [],
    callOpener: calls?.callOpener,
    singleCall: calls?.singleCall ?? false,
    declare: calls?.declare,
    replyPrefix,
    skipReasoning: (written) => (isOpen(written) ? `\n${close}\n\n` : ''),

    *parse(input, output, tools, answersInJson) {
      const space = yield* input.space();
      if (yield* input.skip(open)) {
        yield* input.stream([close], output.reasoning);
        yield* input.space();
      } else {
        output.text(space);
      }
      // No JSON starts as a call's opener does.
      const opener = answersInJson ? calls?.callOpener : undefined;
      const mayCall = tools.length > 0 && (!opener || opener.startsWith(yield* input.peek()));
      yield* calls && mayCall ? calls.parse(input, output, tools) : input.stream([], output.text);
    },

    pattern({ tools, answer, parallel }, prompt) {
      const thought: Pattern = [{ through: close }, SPACE];
      const mayThink = reasons && !prompt.trimEnd().endsWith(close);
      const start = isOpen(replyPrefix(prompt)) ? thought : mayThink ? optional([open, thought]) : '';
      const bodies = answer === undefined ? [] : [answer];
      if (calls && tools.length > 0) {
        const call = { oneOf: tools.map(calls.pattern) };
        bodies.push(parallel && !calls.singleCall ? { repeated: call, between: SPACE } : call);
      }
      return [start, { oneOf: bodies }];
    },
  };
}
