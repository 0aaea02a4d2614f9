import type { Job } from './job.js';

/**
 * How many leading tokens the cache could share between two jobs. The scheduler asks again before every pass, and
 * jobs only grow, so each comparison goes on from where the last one stopped.
 */
export class CommonPrefixes {
  readonly #known = new WeakMap<Job, WeakMap<Job, number>>();

  between(job: Job, other: Job): number {
    if (job.request.open.scope !== other.request.open.scope) return 0;
    const known = this.#known.get(job) ?? new WeakMap<Job, number>();
    const most = Math.min(job.tokens.length, other.tokens.length);
    let length = known.get(other) ?? 0;
    while (length < most && job.tokens[length] === other.tokens[length]) length++;
    this.#known.set(job, known.set(other, length));
    return length;
  }
}
