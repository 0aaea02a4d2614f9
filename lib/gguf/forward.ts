// One forward pass, in one native call.
import type { KvCache } from '../index.js';
import type { ForwardRow } from '../model/engine.js';
import { Step } from '../step.js';
import { type EngineFacts, type EngineHandle, native } from './native.js';

/** From this length on, the layers that a row skips by itself save more than another read of the weights costs. */
const ALONE_TOKENS = 32;

export class Forward {
  readonly #engine: EngineHandle;
  readonly #facts: EngineFacts;
  readonly #cache: KvCache;
  readonly #hasState: boolean;
  /** Kept from pass to pass, since fresh memory for a large vocabulary costs a decode about 1%. */
  #logits = new Float32Array();

  constructor(engine: EngineHandle, facts: EngineFacts, cache: KvCache) {
    this.#engine = engine;
    this.#facts = facts;
    this.#cache = cache;
    this.#hasState = facts.layers.some((layer) => 'stateBytes' in layer);
  }

  run(rows: readonly ForwardRow[]): Map<ForwardRow, Float32Array> {
    const { vocabSize } = this.#facts;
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
   * The rows that share a graph. llama.cpp's recurrent operators take rows of one length, and it would cut and
   * reorder any others, so that a graph no longer matched a step.
   */
  #group(rows: readonly ForwardRow[]): ForwardRow[][] {
    const groups = new Map<ForwardRow | number, ForwardRow[]>();
    for (const row of rows) {
      const { length } = row.tokens;
      const runsAlone = this.#facts.skipsLayersAlone && length >= ALONE_TOKENS;
      const key = runsAlone ? row : this.#hasState ? length : 0;
      groups.set(key, [...(groups.get(key) ?? []), row]);
    }
    return [...groups.values()];
  }
}
