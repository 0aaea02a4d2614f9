// Tokenizes texts a batch at a time, so that a long one holds up neither this thread nor the tokenizer's.
import { PromptTooLongError } from '../../chat/index.js';
import { PagewiseError } from '../../errors.js';
import { cut, PART_LENGTH } from '../../model/text-parts.js';
import type { Vocabulary } from './vocabulary.js';

const BATCH_PARTS = 512;
/** What may be the start of a control token's text, at the end of a part. */
const OPEN_TAG = /[<[][^\s<>[\]]{0,60}$/u;

export interface Encoding {
  vocabulary: Vocabulary;
  /** The most tokens in a prompt. */
  limit: number;
  signal: AbortSignal | undefined;
}

interface Part {
  /** The index of its text. */
  of: number;
  text: string;
  continues: boolean;
}

function* partsOf(texts: readonly string[]): Generator<Part> {
  for (const [of, whole] of texts.entries()) {
    let [start, end] = [0, 0];
    for (const { length } of cut(whole)) {
      end += length;
      const tail = whole.slice(Math.max(start + 1, end - 64), end);
      const held = /\S/.test(whole.charAt(end)) ? (OPEN_TAG.exec(tail)?.[0].length ?? 0) : 0;
      yield { of, text: whole.slice(start, end - held), continues: start > 0 };
      start = end - held;
    }
  }
}

function* batchesOf(parts: Iterable<Part>): Generator<Part[]> {
  let batch: Part[] = [];
  let length = 0;
  for (const part of parts) {
    length += part.text.length;
    if (batch.push(part) < BATCH_PARTS && length < PART_LENGTH) continue;
    yield batch;
    [batch, length] = [[], 0];
  }
  if (batch.length > 0) yield batch;
}

export function join(runs: readonly ArrayLike<number>[]): Int32Array {
  const tokens = new Int32Array(runs.reduce((sum, run) => sum + run.length, 0));
  runs.reduce((at: number, run) => {
    tokens.set(run, at);
    return at + run.length;
  }, 0);
  return tokens;
}

/** The tokens of each text. It throws `PromptTooLongError` once they are together more than the limit. */
export async function encode(
  texts: readonly string[],
  { vocabulary: { tokenizer, spacedLine }, limit, signal }: Encoding,
  parseSpecial: boolean,
): Promise<Int32Array[]> {
  const runs = texts.map((): Int32Array[] => []);
  let count = 0;
  for (const batch of batchesOf(partsOf(texts))) {
    if (signal?.aborted) throw new PagewiseError('ABORTED', 'the request was aborted');
    // The space that starts a text is wrong within one. It goes to a line break instead, which is then dropped.
    const given = batch.map(({ text, continues }) => (continues && spacedLine ? `\n${text}` : text));
    for (const [index, tokens] of (await tokenizer.encodeAll(given, parseSpecial)).entries()) {
      const { of, continues } = batch[index] as Part;
      const own = tokens.subarray(continues ? spacedLine?.length : 0);
      runs[of]?.push(own);
      count += own.length;
    }
    if (count > limit) throw new PromptTooLongError(count, limit);
  }
  return runs.map(join);
}
