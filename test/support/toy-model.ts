// A model whose every layer depends on the one before, so that a stale key or state changes the result.
import {
  type CacheOptions,
  KvCache,
  type Layer,
  type MediaSpan,
  type OpenOptions,
  type Sequence,
  type Step,
} from '../../lib/index.js';
import { concat, expectSameBits, generator } from './numbers.js';
import { rotate } from './reference.js';

export const WIDTH = 16;

export const ropeOf = (base: number, pairs = 16) => ({
  invFreq: Array.from({ length: pairs }, (_, i) => base ** (-i / pairs)),
  layout: 'half' as const,
});

export const full = { queryHeads: 2, kvHeads: 1, keyDim: 32, rope: ropeOf(1e6) };
export const windowOf = (window: number) => ({ ...full, window, rope: ropeOf(1e4) });
export const dsa = { ...full, indexer: { kind: 'dsa', heads: 2, dim: 16, topK: 20 } };
export const qsa = {
  ...full,
  indexer: {
    kind: 'qsa',
    heads: 2,
    dim: 16,
    blockSize: 3,
    topBlocks: 5,
    normGain: new Float32Array(16).fill(1.5),
    normEpsilon: 1e-6,
    invFreq: [1, 0.1],
  },
};
export const recurrent = { stateBytes: 4096 };
/** One page of one of the attention layers above, in f16. */
export const PAGE_BYTES = 16 * 2 * 32 * 2;

export const LAYOUTS = {
  full: [full, full],
  window: [windowOf(32), full],
  recurrent: [full, recurrent, full],
};

interface ToyRow {
  start: number;
  tokens: ArrayLike<number>;
  media?: MediaSpan[];
  /** The tokens after which the next state is taken. */
  keep?: number;
}

function embed(token: number, position: number, media: MediaSpan[] = []) {
  const id = media.find(({ start, end }) => start <= position && position < end)?.id ?? '';
  const next = generator(
    [...id].reduce((seed, letter) => (seed * 31 + letter.charCodeAt(0)) % 2 ** 30, token),
  );
  return Float32Array.from({ length: WIDTH }, () => 2 * next() - 1);
}

function project(hidden: Float32Array[], size: number, salt: number) {
  const tensor = new Float32Array(hidden.length * size);
  for (let i = 0; i < tensor.length; i++) {
    const [row, column] = [hidden[Math.floor(i / size)], i % size];
    tensor[i] = row[(column + salt) % WIDTH] - 0.7 * row[(3 * column + (column >> 4) + 2 * salt + 1) % WIDTH];
  }
  return tensor;
}

function recur(step: Step, layer: number, rows: ToyRow[], hidden: Float32Array[]) {
  let token = 0;
  rows.forEach(({ tokens, keep = tokens.length }, row) => {
    const { previous, next } = step.state(layer, row);
    const state = new Float32Array(previous.buffer, previous.byteOffset, WIDTH).slice();
    for (let n = 1; n <= tokens.length; n++, token++) {
      for (let i = 0; i < WIDTH; i++) {
        state[i] = 0.999 * state[i] + 0.1 * hidden[token][i];
        hidden[token][i] += Math.tanh(state[i]);
      }
      if (n === keep) next.fill(0).set(new Uint8Array(state.buffer));
    }
  });
}

/** Runs a step's layers, up to `endLayer`, and returns the last hidden state of every token. */
export function forward(layers: readonly Layer[], step: Step, rows: ToyRow[], endLayer = layers.length) {
  const positions = rows.flatMap(({ start, tokens }) => Array.from(tokens, (_, i) => start + i));
  const hidden = rows.flatMap(({ start, tokens, media }) =>
    Array.from(tokens, (token, i) => embed(token, start + i, media)),
  );
  for (const [index, layer] of layers.slice(0, endLayer).entries()) {
    if ('stateBytes' in layer) {
      recur(step, index, rows, hidden);
      continue;
    }
    const { queryHeads, kvHeads, keyDim, valueDim = keyDim, rope, indexer } = layer;
    const rotated = (heads: number, salt: number) =>
      rotate(project(hidden, heads * keyDim, salt), keyDim, positions, rope);
    const stores = layer.sharesKvWith === undefined;
    const out = step.attendSync(index, {
      q: rotated(queryHeads, index),
      k: stores ? rotated(kvHeads, index + 5) : undefined,
      v: stores && !layer.valueInKey ? project(hidden, kvHeads * valueDim, index + 9) : undefined,
      index: indexer && {
        q: project(hidden, indexer.heads * indexer.dim, 2),
        k: project(hidden, indexer.dim, 3),
        weights: indexer.kind === 'dsa' ? project(hidden, indexer.heads, 4) : undefined,
      },
    });
    const size = queryHeads * valueDim;
    for (let i = 0; i < out.length; i++) hidden[Math.floor(i / size)][i % WIDTH] += (out[i] * WIDTH) / size;
  }
  return concat(hidden);
}

export class ToyModel {
  readonly cache: KvCache;

  constructor(readonly options: CacheOptions) {
    this.cache = new KvCache(options);
  }

  append(sequence: Sequence, tokens: ArrayLike<number>, media?: MediaSpan[]) {
    const start = sequence.length;
    const step = this.cache.begin([{ sequence, tokens }]);
    const hidden = forward(this.options.layers, step, [{ start, tokens, media }]);
    step.commit();
    return hidden;
  }

  /** Computes the rest of the prompt, and returns the hidden states of the tokens that it computed. */
  prefill(sequence: Sequence, chunk = 64, media?: MediaSpan[]) {
    const parts: Float32Array[] = [];
    for (let tokens = sequence.nextChunk(chunk); tokens.length > 0; tokens = sequence.nextChunk(chunk)) {
      parts.push(this.append(sequence, tokens, media));
    }
    return concat(parts);
  }

  /** A whole request: the prompt, then the reply one token at a time. Unless shifted, it must equal a cold run. */
  serve(prompt: number[], options: OpenOptions = {}, reply: number[] = []) {
    const media = options.media as MediaSpan[];
    const sequence = this.cache.open(prompt, options);
    const hidden = concat([
      this.prefill(sequence, 64, media),
      ...reply.map((token) => this.append(sequence, [token])),
    ]);
    sequence.close();
    this.cache.audit();
    if (sequence.reuse.shifted === 0) {
      expectSameBits(
        hidden,
        this.cold([...prompt, ...reply], media).hidden.subarray(sequence.reuse.reused * WIDTH),
      );
    }
    return { ...sequence.reuse, computed: hidden.length / WIDTH };
  }

  /** All the tokens in one step of a fresh cache, with what its first layer then holds of the last ones. */
  cold(tokens: number[], media?: MediaSpan[], lastTokens = 0) {
    const fresh = new ToyModel({ ...this.options, maxBytes: 2 ** 28, threads: 1, store: undefined });
    const sequence = fresh.cache.open(tokens, { media });
    const hidden = fresh.append(sequence, tokens, media);
    const stored = lastTokens > 0 ? sequence.read(0, tokens.length - lastTokens) : undefined;
    fresh.cache.close();
    return { hidden, stored };
  }
}
