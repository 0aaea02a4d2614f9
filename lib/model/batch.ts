// What the running requests compute in the next pass.
import type { Sequence } from '../index.js';
import type { Drafting } from './drafts/drafting.js';
import type { Engine, ForwardRow } from './engine.js';
import type { Job } from './job.js';

export interface JobRow extends ForwardRow {
  job: Job;
  isDecoding: boolean;
  /** Its last tokens, which the job has yet to draw. */
  drafted: readonly number[];
}

export class Batches {
  readonly #engine: Engine;
  readonly #drafting: Drafting;
  readonly #chunkTokens: number;

  constructor(engine: Engine, drafting: Drafting, chunkTokens: number) {
    this.#engine = engine;
    this.#drafting = drafting;
    this.#chunkTokens = chunkTokens;
  }

  /**
   * Rows that the cache has room for. First the drafts go, and then the chunks shrink. Undefined if there is no room
   * even for one token each.
   */
  build(running: ReadonlyMap<Job, Sequence>): JobRow[] | undefined {
    const decoding = new Map<Job, number>();
    const prompts = new Map<Job, number>();
    for (const [job, { length }] of running)
      (length < job.openedLength ? prompts : decoding).set(job, job.tokens.length - length);
    let drafts = this.#draft(decoding);
    const taken = sum(decoding.values()) + [...drafts.values()].flat().length;
    const budgets = new Map([...decoding, ...this.#shareChunk(prompts, this.#engine.stepTokens - taken)]);

    for (let maxTokens = Infinity; ; ) {
      const rows = [...running].flatMap(([job, sequence]) => {
        const budget = budgets.get(job);
        if (budget === undefined) return [];
        const own = job.nextTokens(sequence, Math.min(budget, maxTokens));
        const drafted = drafts.get(job) ?? [];
        const tokens = drafted.length > 0 ? Int32Array.of(...own, ...drafted) : own;
        const wantsLogits = sequence.length + own.length === job.tokens.length;
        return [{ job, sequence, tokens, wantsLogits, drafted, isDecoding: decoding.has(job) }];
      });
      if (rows.length === 0) return rows;
      if (this.#engine.cache.fits(rows.map(({ sequence, tokens }) => ({ sequence, tokens })))) return rows;
      const longest = Math.max(...rows.map(({ tokens }) => tokens.length));
      if (longest === 1) return undefined;
      if (drafts.size === 0) maxTokens = longest >> 1;
      drafts = new Map();
    }
  }

  /** Where the logits depend on the pass, a draft could change the reply. */
  #draft(decoding: ReadonlyMap<Job, number>): Map<Job, number[]> {
    const { maxDrafts = 0, stepTokens, inexactBecause } = this.#engine;
    // A recurrent model computes a rejected row again, so rows can grow from pass to pass.
    const most = Math.min(maxDrafts, (stepTokens >> 1) - sum(decoding.values()));
    const mayDraft = most > 0 && decoding.size > 0 && inexactBecause === undefined;
    return mayDraft ? this.#drafting.draft(decoding, most) : new Map();
  }

  /**
   * A prompt that lacks one token always gets it. The others share the chunk, shortest first so that none waits
   * behind a long one, but half of it is reserved for the oldest so that it cannot starve.
   */
  #shareChunk(lacking: ReadonlyMap<Job, number>, room: number): Map<Job, number> {
    const budgets = new Map([...lacking].filter(([, count]) => count === 1));
    const prompts = [...lacking].filter(([, count]) => count > 1).map(([job, count]) => ({ job, count }));
    let left = Math.min(this.#chunkTokens, room - budgets.size);
    const [oldest] = prompts;
    let reserved = Math.min(Math.ceil(left / 2), oldest?.count ?? 0);
    for (const prompt of prompts.sort((a, b) => a.count - b.count)) {
      if (prompt === oldest) reserved = 0;
      const budget = Math.min(prompt.count, left - reserved);
      if (budget > 0) budgets.set(prompt.job, budget);
      left -= budget;
    }
    return budgets;
  }
}

function sum(counts: Iterable<number>): number {
  return [...counts].reduce((total, count) => total + count, 0);
}
