// Speculative decoding, as the scheduler sees it. docs/internals/engines.md describes the whole.
import type { Engine } from '../engine.js';
import type { Grammars } from '../grammar.js';
import type { Job } from '../job.js';
import { Drafter, type Offer } from './drafter.js';
import { Forced } from './forced.js';
import { chooseLengths, type Graphs, shapeOf } from './lengths.js';
import { Matches } from './matches.js';
import { PassCosts } from './pass-costs.js';

export interface Drafting {
  /** Takes the decoding jobs, with how many of its tokens the cache lacks for each. Drafts have `most` tokens in all. */
  draft(lacking: ReadonlyMap<Job, number>, most: number): Map<Job, number[]>;
  /** Takes the rows' lengths in a pass that only decoded, and its time without sampling. */
  record(lengths: readonly number[], ms: number): void;
}

export class Speculation implements Drafting {
  readonly #grammars: Grammars;
  readonly #graphs: Graphs;
  readonly #costs = new PassCosts();
  /** Each job's drafter, and how many of the job's tokens it has seen. */
  readonly #drafters = new WeakMap<Job, { drafter: Drafter; seen: number }>();

  constructor(engine: Engine, grammars: Grammars, hasState: boolean) {
    this.#grammars = grammars;
    this.#graphs = { hasState, isPacked: engine.unpackedBecause === undefined };
  }

  draft(lacking: ReadonlyMap<Job, number>, most: number): Map<Job, number[]> {
    const offers = Array.from(lacking, ([job, count]) => ({
      job,
      lacking: count,
      ...this.#offerOf(job, most),
    }));
    const lengths = chooseLengths(offers, most, this.#costs, this.#graphs);
    return new Map(offers.map(({ job, tokens }, row) => [job, tokens.slice(0, lengths[row])]));
  }

  record(lengths: readonly number[], ms: number): void {
    this.#costs.record(shapeOf(lengths, this.#graphs), ms);
  }

  #offerOf(job: Job, most: number): Offer {
    const { prompt, generation } = job.request;
    if (!generation?.speculate || job.draftRoom === 0) return { tokens: [], chances: [] };
    let own = this.#drafters.get(job);
    if (!own) {
      const { prediction, grammar, stopTokens } = generation;
      const forced = grammar ? [new Forced(this.#grammars.match(grammar, stopTokens))] : [];
      own = {
        drafter: new Drafter([new Matches(prompt, prediction), ...forced], stopTokens),
        seen: prompt.length,
      };
      this.#drafters.set(job, own);
    }
    while (own.seen < job.tokens.length) own.drafter.append(job.tokens[own.seen++] as number);
    return own.drafter.offer(Math.min(most, job.draftRoom));
  }
}
