// The prompt that asks a model to fill a gap, as llama-server lays it out:
//
//   REPOSITORY myproject\n  FILE name\n text  …  FILE filename\n  PREFIX prefix  SUFFIX suffix  MIDDLE
//
// A model with no token for a file gets a plain line before each text instead.
import { Failure } from '../errors.js';
import { type Encoding, encode, join } from './encode.js';
import type { Gap } from './types.js';

const SNIPPET = '\n\n--- snippet ---\n\n';
/** Code has fewer, so no more of a text is tokenized than this for each token of room. */
const CHARACTERS_PER_TOKEN = 16;
/** Of the room, when the prefix and the suffix do not both fit. */
const SUFFIX_SHARE = 0.25;
/** What the reply is sure of: its most tokens, but no more than this share of the context. */
const REPLY_SHARE = 0.25;

export interface TokenPrompt {
  tokens: Int32Array;
  /** Where the next prompt will probably differ. */
  checkpoints: number[];
  isTrimmed: boolean;
}

/** The last items whose sizes are together at most `room`. */
function lastThatFit<Item>(items: readonly Item[], room: number, sizeOf: (item: Item) => number): Item[] {
  let left = room;
  const lastToGo = items.findLastIndex((item) => {
    left -= sizeOf(item);
    return left < 0;
  });
  return items.slice(lastToGo + 1);
}

/** The texts that have a chance to fit. */
function shorten({ prefix, suffix, files }: Gap, limit: number) {
  const most = limit * CHARACTERS_PER_TOKEN;
  return {
    prefix: prefix.slice(-most),
    suffix: suffix.slice(0, most),
    files: lastThatFit(files, most, ({ filename = '', text }) => filename.length + text.length),
  };
}

export async function promptForGap(gap: Gap, encoding: Encoding, maxTokens: number): Promise<TokenPrompt> {
  const { vocabulary, limit } = encoding;
  const { prefix: PREFIX, suffix: SUFFIX, middle: MIDDLE, repository, file } = vocabulary.infill;
  if (PREFIX === undefined || SUFFIX === undefined || MIDDLE === undefined)
    throw new Failure(
      400,
      'invalid_request',
      'this model has no tokens to fill in the middle with, so it cannot serve /infill or a suffix',
    );
  const kept = gap.trims ? shorten(gap, limit) : gap;
  const fileTexts = kept.files.flatMap(({ filename = 'tmp', text }) => [
    file === undefined ? SNIPPET : `${filename}\n`,
    text,
  ]);
  const encoded = await encode(
    ['myproject\n', 'filename\n', kept.prefix, kept.suffix, ...fileTexts],
    gap.trims ? { ...encoding, limit: Infinity } : encoding,
    false,
  );
  const at = (index: number) => encoded[index] as Int32Array;
  const marked = (token: number | undefined, name: Int32Array) =>
    token === undefined ? [] : [token, ...name];
  const { addsBos, bosToken } = vocabulary.tokenizer.info;
  const head = marked(repository, at(0));
  const opening = [...marked(file, at(1)), ...(addsBos && bosToken !== undefined ? [bosToken] : []), PREFIX];
  const [wholePrefix, wholeSuffix] = [at(2), at(3)];
  const wholeFiles = kept.files.map((_, i) =>
    join([file === undefined ? [] : [file], at(4 + 2 * i), at(5 + 2 * i)]),
  );

  const reserved = head.length + opening.length + 2 + Math.min(maxTokens, Math.floor(REPLY_SHARE * limit));
  const room = gap.trims ? Math.max(0, limit - reserved) : Infinity;
  const suffix = wholeSuffix.subarray(
    0,
    Math.max(Math.floor(SUFFIX_SHARE * room), room - wholePrefix.length),
  );
  const prefix = wholePrefix.subarray(Math.max(0, wholePrefix.length - (room - suffix.length)));
  const files = lastThatFit(wholeFiles, room - prefix.length - suffix.length, ({ length }) => length);

  const context = join([head, ...files, opening]);
  return {
    tokens: join([context, prefix, [SUFFIX], suffix, [MIDDLE]]),
    checkpoints: [context.length, context.length + prefix.length],
    isTrimmed:
      files.length < gap.files.length ||
      prefix.length + suffix.length < wholePrefix.length + wholeSuffix.length ||
      kept.prefix.length + kept.suffix.length < gap.prefix.length + gap.suffix.length,
  };
}
