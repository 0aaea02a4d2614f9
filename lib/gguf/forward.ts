// One forward pass, in one native call.
import type { KvCache } from '../index.js';
import type { ForwardRow } from '../model/engine.js';
import { Step } from '../step.js';
import { type EngineHandle, type EngineInfo, native } from './native.js';

/**
 * A row with a graph to itself may skip some layers (see `skipsLayersAlone`). From this many tokens on, that
 * saves more than the extra graph's read of the weights costs.
 */
const MIN_OWN_GRAPH_TOKENS = 32;

const outputsOf = ({ wantsLogits, draft }: ForwardRow) => Number(wantsLogits) + (draft?.length ?? 0);

export class Forward {
  readonly #engine: EngineHandle;
  readonly #info: EngineInfo;
  readonly #cache: KvCache;
  readonly #hasState: boolean;
  /** Kept from pass to pass, since fresh memory for a large vocabulary costs a decode about 1%. */
  #logits = new Float32Array();

  constructor(engine: EngineHandle, info: EngineInfo, cache: KvCache) {
    this.#engine = engine;
    this.#info = info;
    this.#cache = cache;
    this.#hasState = info.layers.some((layer) => 'stateBytes' in layer);
  }

  /** `computed` is called before any draft is verified. */
  run(rows: readonly ForwardRow[], computed: () => void): Map<ForwardRow, Float32Array> {
    const groups = this.#group(rows);
    const logits = this.#placeLogits(groups.flat());
    const steps: Step[] = [];
    try {
      const graphs = groups.map((group) => {
        const step = this.#cache.begin(group.map(({ sequence, tokens }) => ({ sequence, tokens })));
        steps.push(step);
        return {
          step: Step.handleOf(step),
          rows: group.map((row) => ({
            tokens: row.tokens,
            start: row.sequence.length,
            outputs: outputsOf(row),
          })),
        };
      });
      native.runPass(this.#engine, graphs, this.#logits);
      computed();
      const keep = (row: ForwardRow) => row.draft?.verify(logits.get(row) ?? []) ?? row.tokens.length;
      for (const [place, group] of groups.entries()) steps[place]?.commit({ keep: group.map(keep) });
    } finally {
      for (const step of steps) step.abort();
    }
    return new Map([...logits].flatMap(([row, [last]]) => (last && !row.draft ? [[row, last]] : [])));
  }

  /** Where the pass will write each row's logits. */
  #placeLogits(rows: readonly ForwardRow[]): Map<ForwardRow, Float32Array[]> {
    const { vocabSize } = this.#info;
    const size = rows.reduce((sum, row) => sum + outputsOf(row) * vocabSize, 0);
    if (this.#logits.length < size) this.#logits = new Float32Array(size);
    let end = 0;
    const next = () => {
      end += vocabSize;
      return this.#logits.subarray(end - vocabSize, end);
    };
    return new Map(rows.map((row) => [row, Array.from({ length: outputsOf(row) }, next)]));
  }

  /**
   * Groups the rows into llama.cpp graphs. Its recurrent operators need rows of equal length. Given any others
   * it would split and reorder them, and the graph would no longer match the cache's step.
   */
  #group(rows: readonly ForwardRow[]): ForwardRow[][] {
    const groups = new Map<ForwardRow | number, ForwardRow[]>();
    for (const row of rows) {
      const { length } = row.tokens;
      const runsAlone = this.#info.skipsLayersAlone && length >= MIN_OWN_GRAPH_TOKENS;
      const key = runsAlone ? row : this.#hasState ? length : 0;
      groups.set(key, [...(groups.get(key) ?? []), row]);
    }
    return [...groups.values()];
  }
}
