// The prompts that were computed last. The cache knows where a prompt leaves those that it holds, but not whether
// what follows is new. These tell a prompt that was edited, and so lost tokens, from one that is simply another.

const MAX_PROMPTS = 256;
/** Tokens count as repeated in runs of this length. */
const RUN_TOKENS = 16;

interface Entry {
  scope: string;
  tokens: Int32Array;
}

export function commonLength(a: Int32Array, b: Int32Array): number {
  const most = Math.min(a.length, b.length);
  let length = 0;
  while (length < most && a[length] === b[length]) length++;
  return length;
}

function hashOfRun(tokens: Int32Array, start: number): number {
  let hash = 0;
  for (let at = start; at < start + RUN_TOKENS; at++)
    hash = Math.imul(hash ^ (tokens[at] as number), 0x9e3779b1) + 1;
  return hash;
}

/** How many tokens of `earlier` are in `later` too, anywhere. Each counts once. */
function countRepeated(earlier: Int32Array, later: Int32Array): number {
  const runs = new Map<number, number>();
  for (let at = 0; at + RUN_TOKENS <= earlier.length; at += RUN_TOKENS) {
    const hash = hashOfRun(earlier, at);
    runs.set(hash, (runs.get(hash) ?? 0) + 1);
  }
  let repeated = 0;
  for (let at = 0; runs.size > 0 && at + RUN_TOKENS <= later.length; at++) {
    const hash = hashOfRun(later, at);
    const left = runs.get(hash);
    if (left === undefined) continue;
    left > 1 ? runs.set(hash, left - 1) : runs.delete(hash);
    repeated += RUN_TOKENS;
    at += RUN_TOKENS - 1;
  }
  return repeated;
}

/** What the most similar recent prompt had of a new one. */
export interface Overlap {
  /** The leading tokens. */
  common: number;
  /** Tokens after those, which have come back behind a change. */
  repeated: number;
}

export class RecentPrompts {
  readonly #maxBytes: number;
  /** The oldest first. */
  #entries: Entry[] = [];

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  add(scope: string, tokens: Int32Array): void {
    // A conversation's next turn stands for its earlier ones.
    const isStart = (entry: Entry) =>
      entry.scope === scope && commonLength(entry.tokens, tokens) === entry.tokens.length;
    const entries = [...this.#entries.filter((entry) => !isStart(entry)), { scope, tokens }];
    let bytes = 0;
    const lastToGo = entries.findLastIndex((entry) => {
      bytes += entry.tokens.byteLength + 2 * entry.scope.length;
      return bytes > this.#maxBytes;
    });
    this.#entries = entries.slice(lastToGo + 1).slice(-MAX_PROMPTS);
  }

  overlapWith(scope: string, tokens: Int32Array): Overlap {
    let best: { common: number; tokens: Int32Array } = { common: 0, tokens: new Int32Array() };
    for (const entry of this.#entries) {
      const common = entry.scope === scope ? commonLength(entry.tokens, tokens) : -1;
      if (common >= best.common) best = { common, tokens: entry.tokens };
    }
    const { common } = best;
    return { common, repeated: countRepeated(best.tokens.subarray(common), tokens.subarray(common)) };
  }
}
