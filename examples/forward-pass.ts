// A whole decoder of your own over the core: you compute the dense layers, and pagewise caches and attends. The
// weights are made up, so the replies mean nothing.
//
//   npx tsx examples/forward-pass.ts
import { KvCache, type Sequence } from 'pagewise';

const [VOCABULARY, HEADS, KV_HEADS, HEAD_DIM] = [100, 4, 2, 16];
const WIDTH = HEADS * HEAD_DIM;

/** One vector for each token, or for each row of a matrix. */
type Vectors = number[][];

let seed = 1;
function matrix(rows: number, columns = WIDTH): Vectors {
  const random = () => {
    seed = (seed * 48271) % (2 ** 31 - 1);
    return (seed / 2 ** 30 - 1) * Math.sqrt(3 / columns);
  };
  return Array.from({ length: rows }, () => Array.from({ length: columns }, random));
}
const [embeddings, head] = [matrix(VOCABULARY), matrix(VOCABULARY)];
const blocks = Array.from({ length: 2 }, () => ({
  q: matrix(WIDTH),
  k: matrix(KV_HEADS * HEAD_DIM),
  v: matrix(KV_HEADS * HEAD_DIM),
  out: matrix(WIDTH),
  up: matrix(2 * WIDTH),
  down: matrix(WIDTH, 2 * WIDTH),
}));

const at = (x: ArrayLike<number>, index: number) => x[index] as number;
const times = (weights: Vectors, x: ArrayLike<number>) =>
  weights.map((row) => row.reduce((sum, weight, i) => sum + weight * at(x, i), 0));
const plus = (x: number[], y: number[]) => x.map((value, i) => value + at(y, i));
const relu = (x: number[]) => x.map((value) => Math.max(0, value));

function rmsNorm(x: number[]): number[] {
  const rms = Math.hypot(...x) / Math.sqrt(x.length);
  return x.map((value) => value / rms);
}

/** Turns each pair of a head's columns by an angle that grows with the position. */
function rope(x: number[], position: number): number[] {
  return x.map((value, i) => {
    const angle = position * 10_000 ** (-((i % HEAD_DIM) - (i % 2)) / HEAD_DIM);
    return value * Math.cos(angle) + (i % 2 ? at(x, i - 1) : -at(x, i + 1)) * Math.sin(angle);
  });
}

/** Runs the sequence's next tokens, and gives the likeliest one to follow. */
async function forward(cache: KvCache, sequence: Sequence, tokens: ArrayLike<number>): Promise<number> {
  // Positions go on from what the sequence has, whether that was computed or reused.
  const start = sequence.length;
  let hidden = Array.from(tokens, (token) => embeddings[token] as number[]);
  const step = cache.begin([{ sequence, tokens }]);
  try {
    for (const [layer, block] of blocks.entries()) {
      const normed = hidden.map(rmsNorm);
      const attended = await step.attend(layer, {
        q: Float32Array.from(normed.flatMap((x, i) => rope(times(block.q, x), start + i))),
        k: Float32Array.from(normed.flatMap((x, i) => rope(times(block.k, x), start + i))),
        v: Float32Array.from(normed.flatMap((x) => times(block.v, x))),
      });
      hidden = hidden
        .map((x, i) => plus(x, times(block.out, attended.subarray(i * WIDTH))))
        .map((x) => plus(x, times(block.down, relu(times(block.up, rmsNorm(x))))));
    }
    step.commit();
  } finally {
    step.abort(); // does nothing after a commit
  }
  const logits = times(head, rmsNorm(hidden.at(-1) as number[]));
  return logits.indexOf(Math.max(...logits));
}

async function generate(cache: KvCache, prompt: number[], count: number): Promise<number[]> {
  const sequence = cache.open(prompt);
  try {
    let next = 0;
    while (sequence.length < prompt.length) next = await forward(cache, sequence, sequence.nextChunk(32));
    const reply = [next];
    while (reply.length < count) reply.push(await forward(cache, sequence, reply.slice(-1)));
    console.log(`reused ${sequence.reuse.reused} of ${prompt.length} tokens, and wrote ${reply.join(' ')}`);
    return reply;
  } finally {
    sequence.close(); // its tokens stay cached
  }
}

const cache = new KvCache({
  layers: blocks.map(() => ({ queryHeads: HEADS, kvHeads: KV_HEADS, keyDim: HEAD_DIM })),
});
const question = Array.from({ length: 50 }, (_, i) => (i * 7) % VOCABULARY);
const followUp = [...question, ...(await generate(cache, question, 8)), 1, 2, 3];
await generate(cache, followUp, 8);
// With nothing cached, the reply is the same.
cache.clear();
await generate(cache, followUp, 8);
cache.close();
