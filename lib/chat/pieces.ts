// Renders a long conversation in pieces. Gemma 4's and gpt-oss's templates scan all other messages for each
// one, so their time grows with the square of a tool loop. But what they write for a message depends only on its
// neighbours, and on whether the user or a finished reply comes anywhere after it. So each piece is rendered with
// just those around it, and the texts are joined at sentinels.
import { SENTINELS, type Twins } from './sentinels.js';
import type { Message } from './types.js';

/** A message as a template gets it. */
export interface TemplateMessage {
  role: string;
  content: string;
  tool_calls?: { function: { name: string } }[];
}

/** Only the first piece needs the tools. */
export type RenderPiece = (messages: TemplateMessage[], isFirst: boolean) => string;

/** The steps in a piece. A step is the messages from one of the assistant's up to just before its next. */
const PIECE_STEPS = 32;
/**
 * A piece is rendered with this many more steps on each side. Neighbouring pieces must agree on the text of the
 * nearest.
 */
const MARGIN_STEPS = 2;

/** The shortest tool loop that is cut, with tools as a template gets them. */
export const SAMPLE: { messages: Message[]; tools: object[] } = {
  messages: [
    { role: 'system', content: 'The rules.' },
    { role: 'user', content: 'The task.' },
    ...Array.from({ length: 2 * PIECE_STEPS }, (_, step): Message[] => [
      { role: 'assistant', content: '', toolCalls: [{ id: `${step}`, name: 'read', arguments: '{}' }] },
      { role: 'tool', toolCallId: `${step}`, content: `Result ${step}.` },
    ]).flat(),
  ],
  tools: [
    {
      type: 'function',
      function: { name: 'read', description: 'Reads.', parameters: { type: 'object', properties: {} } },
    },
  ],
};

interface Step {
  /** The index after its last message. */
  end: number;
  sentinel: string;
}

/** A step's sentinel is its last. It is in the name of a call if the results are empty. */
function stepsOf(measured: readonly TemplateMessage[]): Step[] {
  const steps: Step[] = [];
  let sentinel: string | undefined;
  for (const [index, { content, tool_calls }] of measured.entries()) {
    sentinel = (tool_calls?.at(-1)?.function.name ?? content).match(SENTINELS)?.at(-1) ?? sentinel;
    if (!sentinel || measured[index + 1]?.role !== 'assistant') continue;
    steps.push({ end: index + 1, sentinel });
    sentinel = undefined;
  }
  return steps;
}

/** The text after one step's sentinel, up to and with another's. Without a step, it reaches that end of the text. */
function between(text: string, from: Step | undefined, to: Step | undefined): string | undefined {
  const endOf = ({ sentinel }: Step) => {
    const at = text.indexOf(sentinel);
    return at < 0 ? Number.NaN : at + sentinel.length;
  };
  const [start, end] = [from ? endOf(from) : 0, to ? endOf(to) : text.length];
  return start < end ? text.slice(start, end) : undefined;
}

/** Undefined if the conversation is short, or if the template does not write its pieces as expected. */
export function renderInPieces(
  messages: Twins<TemplateMessage[]>,
  render: RenderPiece,
): Twins<string> | undefined {
  const { plain } = messages;
  const steps = stepsOf(messages.measured);
  const pieces = Math.floor(steps.length / PIECE_STEPS);
  if (pieces < 2) return undefined;
  const opening = [...new Set(plain.slice(0, steps[0]?.end).map(({ role }) => role))]
    .filter((role) => role === 'system' || role === 'user')
    .map((role) => ({ role, content: role }));
  const lookedFor = [
    plain.findLastIndex(({ role }) => role === 'user'),
    plain.findLastIndex(({ role, tool_calls }) => role === 'assistant' && !tool_calls),
  ].sort((a, b) => a - b);

  let measured = '';
  let lastSeam: string | undefined;
  for (let piece = 0; piece < pieces; piece++) {
    const [isFirst, isLast] = [piece === 0, piece === pieces - 1];
    const [first, last] = [piece * PIECE_STEPS, (piece + 1) * PIECE_STEPS];
    const start = isFirst ? 0 : steps[first - MARGIN_STEPS]?.end;
    const end = isLast ? plain.length : (steps[last + MARGIN_STEPS] as Step).end;
    const later = lookedFor
      .filter((index) => index >= end)
      .map((index) => ({ role: (plain[index] as TemplateMessage).role, content: '-' }));
    const textOf = (all: TemplateMessage[]) =>
      render([...(isFirst ? [] : opening), ...all.slice(start, end), ...later], isFirst);
    const text = textOf(messages.measured);
    const seamAt = (step: number) => between(text, steps[step - 1], steps[step + 1]);
    const own = between(text, isFirst ? undefined : steps[first], isLast ? undefined : steps[last]);
    const joins = isFirst || (lastSeam !== undefined && seamAt(first) === lastSeam);
    if (own === undefined || !joins || text.replace(SENTINELS, '') !== textOf(plain)) return undefined;
    measured += own;
    lastSeam = isLast ? undefined : seamAt(last);
  }
  return { plain: measured.replace(SENTINELS, ''), measured };
}
