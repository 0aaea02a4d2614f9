import type { AttentionLayer, IndexInput } from '../../lib/index.js';

interface Problem extends AttentionLayer {
  q: Float32Array;
  k: Float32Array;
  v?: Float32Array;
  causal?: boolean;
  selected?: Int32Array;
  media?: { start: number; end: number }[];
}

/** Attention in float64, straight from its definition. The queries are the last tokens. */
export function referenceAttention(problem: Problem) {
  const { q, k, v, queryHeads, kvHeads, keyDim, valueDim = keyDim, scale = keyDim ** -0.5 } = problem;
  const { window = Infinity, attentionChunk = Infinity, softcap, sinks, causal = true, media = [] } = problem;
  const queries = q.length / (queryHeads * keyDim);
  const keys = k.length / (kvHeads * keyDim);
  const out = new Float64Array(queries * queryHeads * valueDim);
  for (let token = 0; token < queries; token++) {
    const position = keys - queries + token;
    const span =
      problem.bidirectionalMedia && media.find(({ start, end }) => start <= position && position < end);
    const first = Math.max(position - (position % attentionChunk), position - window + 1);
    const end = span ? span.end : causal ? position + 1 : keys;
    const width = (problem.selected?.length ?? 0) / queries;
    const visible = problem.selected
      ? [...problem.selected.subarray(token * width, (token + 1) * width)].filter((key) => key >= 0)
      : Array.from({ length: end - first }, (_, i) => first + i);
    for (let head = 0; head < queryHeads; head++) {
      const row = token * queryHeads + head;
      const kvRow = (key: number) => key * kvHeads + Math.floor(head / (queryHeads / kvHeads));
      const logits = visible.map((key) => {
        let dot = 0;
        for (let i = 0; i < keyDim; i++) dot += q[row * keyDim + i] * k[kvRow(key) * keyDim + i];
        return softcap ? softcap * Math.tanh((scale * dot) / softcap) : scale * dot;
      });
      const largest = logits.reduce((a, b) => Math.max(a, b), -Infinity);
      const weights = logits.map((logit) => Math.exp(logit - largest));
      const total = weights.reduce((a, b) => a + b, sinks ? Math.exp(sinks[head] - largest) : 0);
      visible.forEach((key, n) => {
        for (let i = 0; i < valueDim; i++) {
          const value = v ? v[kvRow(key) * valueDim + i] : k[kvRow(key) * keyDim + i];
          out[row * valueDim + i] += (weights[n] / total) * value;
        }
      });
    }
  }
  return out;
}

/** Rotates each token's heads, in place, for its position. */
export function rotate(tensor: Float32Array, dim: number, positions: number[], rope: AttentionLayer['rope']) {
  if (!rope) return tensor;
  const { invFreq, layout, offset = 0 } = rope;
  const rowsPerToken = tensor.length / dim / positions.length;
  for (let row = 0; row < tensor.length / dim; row++) {
    for (let pair = 0; pair < invFreq.length; pair++) {
      const a = row * dim + offset + (layout === 'half' ? pair : 2 * pair);
      const b = a + (layout === 'half' ? invFreq.length : 1);
      const angle = positions[Math.floor(row / rowsPerToken)] * invFreq[pair];
      const [x, y] = [tensor[a], tensor[b]];
      tensor[a] = x * Math.cos(angle) - y * Math.sin(angle);
      tensor[b] = x * Math.sin(angle) + y * Math.cos(angle);
    }
  }
  return tensor;
}

/** What an indexer selects for each of all its tokens, in float64, as rows padded with -1. */
export function referenceSelection(indexer: AttentionLayer['indexer'], index: IndexInput) {
  const { heads, dim, blockSize = 1, topK, topBlocks = topK, normGain, normEpsilon, invFreq } = indexer;
  const tokens = index.k.length / dim;
  const candidates = Array.from({ length: Math.floor(tokens / blockSize) }, (_, block) => {
    const key = new Float64Array(dim);
    for (let i = 0; i < blockSize * dim; i++)
      key[i % dim] += index.k[block * blockSize * dim + i] / blockSize;
    if (indexer.kind === 'dsa') return key;
    const norm = Math.sqrt(key.reduce((sum, x) => sum + x * x, 0) / dim + normEpsilon);
    return rotate(
      key.map((x, i) => (x / norm) * normGain[i]),
      dim,
      [block * blockSize],
      { invFreq, layout: 'half' },
    );
  });
  const width = (topBlocks + 1) * blockSize - 1;
  const selected = new Int32Array(tokens * width).fill(-1);
  for (let token = 0; token < tokens; token++) {
    const whole = Math.floor((token + 1) / blockSize);
    const ranked = candidates.slice(0, whole).map((key, block) => {
      let score = 0;
      for (let row = token * heads; row < (token + 1) * heads; row++) {
        score +=
          (index.weights?.[row] ?? 1) *
          Math.max(
            0,
            key.reduce((sum, x, i) => sum + x * index.q[row * dim + i], 0),
          );
      }
      return { block, score };
    });
    const kept = new Set(
      ranked
        .sort((a, b) => b.score - a.score || a.block - b.block)
        .slice(0, topBlocks)
        .map(({ block }) => block),
    );
    const keys = Array.from({ length: token + 1 }, (_, key) => key);
    selected.set(
      keys.filter((key) => key >= whole * blockSize || kept.has(Math.floor(key / blockSize))),
      token * width,
    );
  }
  return selected;
}
