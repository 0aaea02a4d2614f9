import type { Vocabulary } from './protocol.js';

/**
 * A vocabulary's tokens as a tree of their bytes, laid out in the order of a walk from the root. A token that
 * spells the same as another has a last node of its own, and an empty one has none.
 */
export interface TokenTrie {
  bytes: Uint8Array;
  /** How many bytes come before each node's. */
  depths: Int32Array;
  /** The first node that is not below each node. */
  skips: Int32Array;
  /** The token that ends at each node, or -1. */
  tokens: Int32Array;
  /** The longest token's length. */
  height: number;
}

export function trieOf({ bytes, offsets }: Pick<Vocabulary, 'bytes' | 'offsets'>): TokenTrie {
  const all = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const texts = Array.from(offsets.subarray(1), (end, token) => all.toString('latin1', offsets[token], end));
  const order = Array.from(texts.keys()).sort((a, b) =>
    (texts[a] as string) < (texts[b] as string) ? -1 : 1,
  );
  const nodeBytes = new Uint8Array(bytes.length);
  const depths = new Int32Array(bytes.length);
  const skips = new Int32Array(bytes.length);
  const tokens = new Int32Array(bytes.length).fill(-1);
  const path: number[] = [];
  let [size, height] = [0, 0];
  for (const token of order) {
    const text = texts[token] as string;
    if (text === '') continue;
    let shared = 0;
    const most = Math.min(path.length, text.length - 1);
    while (shared < most && nodeBytes[path[shared] as number] === text.charCodeAt(shared)) shared++;
    while (path.length > shared) skips[path.pop() as number] = size;
    for (let depth = shared; depth < text.length; depth++) {
      nodeBytes[size] = text.charCodeAt(depth);
      depths[size] = depth;
      path.push(size++);
    }
    tokens[size - 1] = token;
    height = Math.max(height, text.length);
  }
  for (const node of path) skips[node] = size;
  return {
    bytes: nodeBytes.slice(0, size),
    depths: depths.slice(0, size),
    skips: skips.slice(0, size),
    tokens: tokens.slice(0, size),
    height,
  };
}

/** The longest token that the text starts with. */
export function longestToken(
  { bytes, depths, skips, tokens }: TokenTrie,
  text: Uint8Array,
): number | undefined {
  let longest: number | undefined;
  for (let node = 0; node < bytes.length; ) {
    const fits = bytes[node] === text[depths[node] as number];
    if (fits && (tokens[node] as number) >= 0) longest = tokens[node];
    node = fits ? node + 1 : (skips[node] as number);
  }
  return longest;
}
