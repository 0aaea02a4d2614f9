// How a family of models writes calls, as plain data. detect.ts reads it off a template.
//
//   open  CALL  tail  again  CALL  tail  close
import type { Parsing, Reader } from '../reader.js';

/** In a text of the syntax, it stands for a call's id or number. */
export const ID = '\0';

export type Tags = readonly [open: string, close: string];

export const THINK: Tags = ['<think>', '</think>'];

/** `{"name": "f", "arguments": {"x": 1}}` */
export interface ObjectCall {
  shape: 'object';
  nameKey: string;
  argumentsKey: string;
  idKey?: string;
}

/** `f[ARGS]{"x": 1}`, `f{x:<|"|>text<|"|>}` with a `quote`, or `f(x=1)`. */
export interface NamedCall {
  shape: 'json' | 'python';
  afterName: string;
  quote?: string;
}

/** `f><parameter=x>1</parameter>`. A string has no quotes. */
export interface TaggedCall {
  shape: 'tagged';
  afterName: string;
  beforeKey: string;
  afterKey: { ofString: string; ofOther: string };
  afterValue: string;
  /** Whether a string may stand in XML's CDATA section. */
  mayUseCdata?: boolean;
}

export interface CallSyntax {
  /** Empty if nothing but its own shape marks a call, which then starts the reply. */
  open: string;
  call: ObjectCall | NamedCall | TaggedCall;
  tail: string;
  /** Undefined if a reply has only one call. */
  again: string | undefined;
  close: string;
}

export const TAG = /<[^<>\s\0]+>|\[\/?[A-Z_]{2,}\]/g;
const PIECE = new RegExp(`${TAG.source}|\\s+|\\w+|[^]`, 'gu');

/** Tags, words, runs of whitespace, and other characters one by one. */
export const piecesOf = (text: string): string[] => text.match(PIECE) ?? [];
export const isSpace = (piece: string) => piece.trim() === '';
export const isTag = (piece: string) => piece.match(TAG)?.[0] === piece;

/** The texts that start a call, each with what is left of `open` after it. Models sometimes leave out the first tag. */
export function triggersOf({ open }: CallSyntax): Map<string, string> {
  const triggers = new Map<string, string>();
  for (let rest = open; rest !== ''; ) {
    const [first = ''] = piecesOf(rest);
    const trigger = isTag(first) ? first : (rest.split(ID)[0] as string).trimEnd();
    triggers.set(trigger, rest.slice(trigger.length));
    rest = rest.slice(trigger.length).trimStart();
    if (!isTag(first) || !/^<[^\0]{5}/.test(rest)) break;
  }
  return triggers;
}

/** Reads the text if it comes next, with any whitespace between its pieces. Otherwise it reads nothing. */
export function* skipLoosely(input: Reader, text: string): Parsing<boolean> {
  let read = '';
  for (const piece of piecesOf(text).filter((one) => !isSpace(one))) {
    read += yield* input.space();
    if (piece === ID) {
      read += yield* input.while(/[\w-]/);
    } else if (yield* input.skip(piece)) {
      read += piece;
    } else {
      input.putBack(read);
      return false;
    }
  }
  return true;
}

/** What may end a value whose own tag is missing. A single tag is too likely to be a part of the value. */
export const unclosedEndsOf = (tail: string) =>
  piecesOf(tail).filter(isTag).length > 1 ? [tail.trim()] : [];

/** What the parser takes for the end of a string that has no quotes, each with how much of it belongs to the value's tag. */
export function stringEndsOf({ afterValue, beforeKey }: TaggedCall, tail: string): Map<string, number> {
  const tag = afterValue.trim();
  const nexts = [beforeKey, ...piecesOf(tail).filter(isTag)];
  // A tag that should have a line of its own is otherwise part of the value, unless the call plainly goes on.
  const closed: [string, number][] =
    tag === afterValue
      ? ['\n', ...nexts.map((next) => next.slice(0, 1))].map((next) => [tag + next, tag.length])
      : [
          [afterValue, afterValue.length],
          ...nexts.flatMap((next) =>
            ['', '\n'].map((gap): [string, number] => [tag + gap + next, tag.length]),
          ),
        ];
  return new Map([...closed, ...unclosedEndsOf(tail).map((end): [string, number] => [end, 0])]);
}
