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

  run(rows: readonly ForwardRow[]): Map<ForwardRow, Float32Array> {
    const { vocabSize } = this.#info;
    const groups = this.#group(rows);
    const wanting = groups.flat().filter((row) => row.wantsLogits);
    if (this.#logits.length < wanting.length * vocabSize)
      this.#logits = new Float32Array(wanting.length * vocabSize);

    const steps: Step[] = [];
    try {
      const graphs = groups.map((group) => {
        const step = this.#cache.begin(group.map(({ sequence, tokens }) => ({ sequence, tokens })));
        steps.push(step);
        return {
          step: Step.handleOf(step),
          rows: group.map(({ sequence, tokens, wantsLogits }) => ({
            tokens,
            start: sequence.length,
            wantsLogits,
          })),
        };
      });
      native.runPass(this.#engine, graphs, this.#logits);
      for (const step of steps) step.commit();
    } finally {
      for (const step of steps) step.abort();
    }
    return new Map(wanting.map((row, i) => [row, this.#logits.subarray(i * vocabSize, (i + 1) * vocabSize)]));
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
