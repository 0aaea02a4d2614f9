// Reads what `llama-perplexity --save-all-logits` writes:
//
//   "_logits_" | context, vocabulary size, chunks: i32 | every chunk's tokens: i32 | a record for each scored token
//
// A record is a step and a floor in f32, and then a u16 for each token of the vocabulary, padded to an even number.
// A token's log-probability is the floor plus so many steps.
import { open } from 'node:fs/promises';

/** Gives the tokens, and for each scored one its log-probability and the floor that it was raised to if lower. */
export async function readLogitsFile(path: string, firstScored: number) {
  await using file = await open(path);
  let position = 8;
  async function next(bytes: number): Promise<ArrayBuffer> {
    const { buffer } = await file.read(new Uint8Array(bytes), 0, bytes, position);
    position += bytes;
    return buffer.buffer;
  }

  const [context = 0, vocabSize = 0, count = 0] = new Int32Array(await next(12));
  const chunks: Int32Array[] = [];
  while (chunks.length < count) chunks.push(new Int32Array(await next(4 * context)));
  const [logprobs, floors]: [number[], number[]] = [[], []];
  for (const token of chunks.flatMap((chunk) => [...chunk.subarray(firstScored)])) {
    const [step = 0, floor = 0] = new Float32Array(await next(8));
    const codes = new Uint16Array(await next(4 * Math.ceil(vocabSize / 2)));
    logprobs.push(floor + step * (codes[token] ?? Number.NaN));
    floors.push(floor);
  }
  return { chunks, logprobs, floors };
}
