// Finds how a template writes reasoning and calls, by rendering samples and comparing them.
import type { Description } from './format.js';
import {
  type CallSyntax,
  ID,
  isTag,
  type ObjectCall,
  piecesOf,
  TAG,
  type TaggedCall,
  type Tags,
  THINK,
} from './syntax.js';

export interface SampleCall {
  id: string;
  name: string;
  arguments: Record<string, unknown>;
}

export interface Samples {
  /** The text after a user's message, if a reply and then these follow it. Undefined if the template fails. */
  reply(
    reply: { content: string; reasoning?: string; calls?: SampleCall[] },
    then?: 'result' | 'user',
  ): string | undefined;
  source: string;
  /** The markers that are single tokens. */
  tokens: ReadonlyMap<string, number>;
  /** The texts of the tokens that end a reply. */
  stops: readonly string[];
}

const [NAME, NEXT_NAME, KEY, NEXT_KEY, VALUE, TEXT] = [
  'sample_first',
  'sample_second',
  'sample_key',
  'sample_other',
  'sample_value',
  'sample_text',
];
const NUMBER = 7654321;
const IDS = ['sampleid1', 'sampleid2'] as const;
export const SAMPLE_NAMES = [NAME, NEXT_NAME];
export const SAMPLE_KEYS = [KEY, NEXT_KEY];

/** These end a reply, though a model's file may not say so. */
const KNOWN_STOPS = ['<turn|>', '<|tool_response>', '<|eot_id|>', '<|eom_id|>'];
const KNOWN_THOUGHTS: Tags[] = [THINK, ['[THINK]', '[/THINK]']];

const OBJECT: ObjectCall = { shape: 'object', nameKey: 'name', argumentsKey: 'arguments' };
const IN_TAGS: CallSyntax = {
  open: '<tool_call>\n',
  call: OBJECT,
  tail: '\n</tool_call>',
  again: '\n<tool_call>\n',
  close: '',
};

/** For templates that never write a call, by a text that they have. Any other gets `IN_TAGS`. */
const UNWRITTEN: [sign: string, CallSyntax][] = [
  [
    'List of tools: ',
    {
      open: '<|tool_call_start|>[',
      call: { shape: 'python', afterName: '' },
      tail: '',
      again: ', ',
      close: ']<|tool_call_end|>',
    },
  ],
  ['<|tool_call|>', { open: '<|tool_call|>[', call: OBJECT, tail: '', again: ', ', close: ']' }],
];

class Unreadable extends Error {}

const sampleCall = (place: 0 | 1, given: Record<string, unknown> = { [KEY]: VALUE }): SampleCall => ({
  id: IDS[place],
  name: SAMPLE_NAMES[place] as string,
  arguments: given,
});
const before = (text: string, part: string) => text.slice(0, Math.max(0, text.indexOf(part)));
const after = (text: string, part: string) =>
  text.includes(part) ? text.slice(text.indexOf(part) + part.length) : '';

/** What two texts have in common at that side, in whole pieces as `piecesOf` cuts them. */
function shared(a: string, b: string, side: 'start' | 'end'): string {
  const [ours, theirs] = [a, b].map((text) =>
    side === 'start' ? piecesOf(text) : piecesOf(text).reverse(),
  ) as [string[], string[]];
  const same = ours.slice(
    0,
    [...ours, ''].findIndex((piece, at) => piece !== theirs[at]),
  );
  return (side === 'start' ? same : same.reverse()).join('');
}

function thoughtOf({ reply, source, tokens, stops }: Samples): Tags | undefined {
  const text = reply({ content: '', reasoning: TEXT, calls: [sampleCall(0)] }) ?? '';
  const [open = ''] = new RegExp(`(?:${TAG.source})\\w*$`).exec(before(text, TEXT).trimEnd()) ?? [];
  const [close = ''] = piecesOf(after(text, TEXT).trimStart());
  if (/think|thought/i.test(open) && isTag(close) && !stops.includes(close)) return [open, close];
  const known = KNOWN_THOUGHTS.find((tags) => tags.some((tag) => source.includes(tag)));
  return known ?? (tokens.has(THINK[0]) ? THINK : undefined);
}

/** The reply's calls alone, with `ID` for their ids and numbers. */
function sectionReader(samples: Samples, thought: Tags | undefined) {
  const plain = samples.reply({ content: TEXT }) ?? '';
  const seam = before(after(samples.reply({ content: TEXT }, 'user') ?? '', TEXT), TEXT);
  const enders = [
    ...samples.stops,
    ...KNOWN_STOPS,
    ...(seam.match(TAG) ?? []),
    seam.trim().split(/\s/)[0] ?? '',
  ].filter((text) => text.length > 2);
  return (...calls: SampleCall[]): string | undefined => {
    const text = samples.reply({ content: '', calls });
    if (!text?.includes(NAME)) return undefined;
    let section = text.slice(shared(before(plain, TEXT), text, 'start').length).trimStart();
    for (const tag of thought ?? [])
      if (section.startsWith(tag)) section = section.slice(tag.length).trimStart();
    const end = Math.min(
      section.length,
      ...enders.map((ender) => section.indexOf(ender)).filter((at) => at >= 0),
    );
    const isId = (piece: string) => /^\d{1,2}$/.test(piece) || IDS.some((id) => id === piece);
    return piecesOf(section.slice(0, end).trimEnd())
      .map((piece) => (isId(piece) ? ID : piece))
      .join('');
  };
}

function taggedCall(one: string, two = '', number = ''): TaggedCall {
  const [afterName, between] = [before(after(one, NAME), KEY), before(after(two, VALUE), NEXT_KEY)];
  const beforeKey = shared(afterName, between, 'end').trimStart();
  const afterKey = {
    ofString: before(after(one, KEY), VALUE),
    ofOther: before(after(number, KEY), `${NUMBER}`),
  };
  const afterValue = between.slice(0, between.length - beforeKey.length).trimEnd();
  if (
    [beforeKey, afterValue, afterKey.ofString.trim(), afterKey.ofOther].includes('') ||
    !after(one, VALUE).startsWith(afterValue)
  )
    throw new Unreadable('its arguments are in no known form');
  if (afterValue.includes(KEY)) throw new Unreadable('its arguments are tags with their own names');
  return {
    shape: 'tagged',
    afterName: afterName.slice(0, afterName.length - beforeKey.length).trimEnd(),
    beforeKey,
    afterKey,
    afterValue,
  };
}

/** The call's shape, and a pattern for the whole of a sample call. */
function shapeOf(
  one: string,
  sectionOf: (...calls: SampleCall[]) => string | undefined,
): [CallSyntax['call'], RegExp] {
  const quoted = (text: string) => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
  const name = `(?:${NAME}|${NEXT_NAME})`;
  const json = `\\{\\s*"${KEY}":\\s*"${VALUE}"\\s*\\}`;
  const object = new RegExp(
    `\\{\\s*(?:"(\\w+)":\\s*"${ID}",\\s*)?"(\\w+)":\\s*"${name}",\\s*"(\\w+)":\\s*${json}(?:,\\s*"(\\w+)":\\s*"${ID}")?\\s*\\}`,
  );
  const [isObject, firstId, nameKey = '', argumentsKey = '', idKey = firstId] = object.exec(one) ?? [];
  if (isObject) return [{ shape: 'object', nameKey, argumentsKey, idKey }, object];

  const named = {
    json: [json, `\\{${KEY}:(\\S+?)${VALUE}\\2\\}`],
    python: [`\\(${KEY}=["']${VALUE}["']\\)`],
  };
  for (const shape of ['json', 'python'] as const) {
    for (const form of named[shape]) {
      const pattern = new RegExp(`${name}([^]*?)${form}`);
      const [isFound, afterName = '', quote] = pattern.exec(one) ?? [];
      if (isFound) return [{ shape, afterName, quote }, pattern];
    }
  }
  const call = taggedCall(
    one,
    sectionOf(sampleCall(0, { [KEY]: VALUE, [NEXT_KEY]: TEXT })),
    sectionOf(sampleCall(0, { [KEY]: NUMBER })),
  );
  return [call, new RegExp(`${name}[^]*?${VALUE}${quoted(call.afterValue)}`)];
}

function callsOf(one: string, sectionOf: (...calls: SampleCall[]) => string | undefined): CallSyntax {
  if (one.split(NAME).length !== 2) throw new Unreadable('a call is a message of its own there');
  const [call, pattern] = shapeOf(one, sectionOf);
  /** The texts before and after the first call in a text. */
  const around = (text: string) => {
    const { index = text.length, 0: found = '' } = pattern.exec(text) ?? {};
    return [text.slice(0, index), text.slice(index + found.length)] as const;
  };
  const [open, last] = around(one);
  if (open.trim() === '' && call.shape !== 'object')
    throw new Unreadable('nothing marks the start of a call');
  const two = sectionOf(sampleCall(0), sampleCall(1));
  if (!two?.includes(NEXT_NAME)) return { open, call, tail: last, again: undefined, close: '' };
  const [between] = around(around(two)[1]);
  const tail = shared(last, between, 'start');
  return { open, call, tail, again: between.slice(tail.length), close: last.slice(tail.length) };
}

function nameOf({ open, call }: CallSyntax): string {
  if (call.shape === 'object')
    return open === '' ? 'llama3' : open.startsWith('<tool_call>') ? 'hermes' : 'json';
  if (call.shape === 'tagged') return call.beforeKey === '<parameter=' ? 'qwen-xml' : 'tagged';
  return call.quote ? 'gemma4' : call.shape;
}

export function detectFormat(samples: Samples): Description {
  const { source, tokens } = samples;
  if (source.includes('<|channel|>') && source.includes('<|message|>'))
    return { name: 'harmony', stops: [], tokens: [], writesCalls: true };
  const thought = thoughtOf(samples);
  const sectionOf = sectionReader(samples, thought);
  const one = sectionOf(sampleCall(0));
  const stops = KNOWN_STOPS.filter((text) => tokens.has(text));
  const common = { thought, stops, writesCalls: one !== undefined };
  let calls: CallSyntax;
  try {
    calls =
      one === undefined
        ? (UNWRITTEN.find(([sign]) => source.includes(sign))?.[1] ?? IN_TAGS)
        : callsOf(one, sectionOf);
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    return { ...common, name: undefined, tokens: [], refusedBecause: error.message };
  }
  const { call } = calls;
  if (call.shape === 'tagged') call.mayUseCdata = source.includes('<![CDATA[');
  // Some templates write ids in a list of calls only once it has results.
  if (call.shape === 'object' && common.writesCalls && calls.close.startsWith(']')) call.idKey ??= 'id';
  const inner =
    call.shape === 'object'
      ? []
      : call.shape === 'tagged'
        ? [call.afterName, call.beforeKey, ...Object.values(call.afterKey), call.afterValue]
        : [call.afterName, call.quote];
  const written = [calls.open, ...inner, calls.tail, calls.again, calls.close].join(' ');
  // A turn may end with a token of its own when it has calls.
  const withResult = after(samples.reply({ content: '', calls: [sampleCall(0)] }, 'result') ?? '', VALUE);
  const ender = (withResult.match(TAG) ?? []).find((tag) => !written.includes(tag));
  if (ender && tokens.has(ender) && (calls.close + calls.tail).trim() !== '') stops.push(ender);
  return {
    ...common,
    name: nameOf(calls),
    calls,
    tokens: [...tokens.keys()].filter((text) => written.includes(text)),
  };
}
