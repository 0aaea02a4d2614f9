// The graph as exported. It gets the reuse and batching that a careful caller could write by hand.
import { Tensor } from 'onnxruntime-node';
import { likeliest, type Past, Uncut } from '../../../test/onnx/support/uncut.js';
import type { Engine, Setup } from './engine.js';

const CHUNK_TOKENS = 512;

/** One batch of these pasts' first tokens. Each tensor is [1, heads, tokens, columns]. */
function stack(pasts: Past[], length: number): Past {
  const tensors = Object.entries(pasts[0]?.tensors ?? {}).map(([name, { dims }]) => {
    const [, heads = 0, held = 0, columns = 0] = dims;
    const data = new Float32Array(pasts.length * heads * length * columns);
    for (const [i, past] of pasts.entries()) {
      const source = past.tensors[name]?.data as Float32Array;
      for (let head = 0; head < heads; head++) {
        const start = head * held * columns;
        data.set(source.subarray(start, start + length * columns), (i * heads + head) * length * columns);
      }
    }
    return [name, new Tensor(data, [pasts.length, heads, length, columns])];
  });
  return { length, tensors: Object.fromEntries(tensors) };
}

export async function start({ onnx, threads }: Setup): Promise<Engine> {
  const graph = await Uncut.load(onnx, threads);
  let last = { tokens: [] as number[], past: graph.empty };

  async function extend(from: Past, tokens: number[]) {
    let result = { logits: [] as Float32Array[], past: from };
    for (let at = 0; at < tokens.length; at += CHUNK_TOKENS) {
      result = await graph.run([tokens.slice(at, at + CHUNK_TOKENS)], result.past);
    }
    return result;
  }

  return {
    async *generate(prompt, count) {
      let kept = 0;
      while (kept < prompt.length - 1 && prompt[kept] === last.tokens[kept]) kept++;
      last = {
        tokens: prompt.slice(0, kept),
        past: kept === last.past.length ? last.past : stack([last.past], kept),
      };
      let input = prompt.slice(kept);
      for (let i = 0; i < count; i++) {
        const { logits, past } = await extend(last.past, input);
        last = { tokens: last.tokens.concat(input), past };
        input = logits.map(likeliest);
        yield* input;
      }
    },
    async serve(system, questions, count) {
      const shared = (await extend(graph.empty, system)).past;
      // With a past, GroupQueryAttention takes several tokens only from a batch of one.
      const asked = [];
      for (const question of questions) asked.push(await extend(shared, question));
      const pasts = asked.map(({ past }) => past);
      let result = {
        logits: asked.flatMap(({ logits }) => logits),
        past: stack(pasts, pasts[0]?.length ?? 0),
      };
      for (let i = 1; i < count; i++) {
        result = await graph.run(
          result.logits.map((logits) => [likeliest(logits)]),
          result.past,
        );
      }
    },
    close: () => graph.close(),
  };
}
