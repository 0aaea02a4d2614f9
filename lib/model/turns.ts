// Who gets a slot next, and who gives one up. The choices of one chat request are a group, and share the slots
// with other requests as if they were one.
import type { Job } from './job.js';

/** A job that has written this many tokens in its slot lets a waiting one have a turn. */
const TURN_TOKENS = 256;

export class Turns {
  /** Each running job's length when it got its slot, in order of admission. */
  readonly #since = new Map<Job, number>();
  readonly #slotsOfGroups = new Map<number, number>();

  begin(job: Job): void {
    this.#since.set(job, job.tokens.length);
    this.#slotsOfGroups.set(job.request.group, this.#slotsOf(job) + 1);
  }

  end(job: Job): void {
    if (!this.#since.delete(job)) return;
    const left = this.#slotsOf(job) - 1;
    if (left > 0) this.#slotsOfGroups.set(job.request.group, left);
    else this.#slotsOfGroups.delete(job.request.group);
  }

  /** Groups with fewer slots first, and otherwise in order of arrival. */
  ordered(waiting: readonly Job[]): Job[] {
    const slots = new Map(this.#slotsOfGroups);
    const ranked = waiting.map((job) => {
      const rank = slots.get(job.request.group) ?? 0;
      slots.set(job.request.group, rank + 1);
      return { job, rank };
    });
    return ranked.sort((a, b) => a.rank - b.rank).map(({ job }) => job);
  }

  /** The newest job of the group with the most slots, if it would still have no fewer than `job`'s group. */
  overItsShare(job: Job): Job | undefined {
    const most = Math.max(...this.#slotsOfGroups.values());
    if (most < this.#slotsOf(job) + 2) return undefined;
    return [...this.#since.keys()].findLast((other) => this.#slotsOf(other) === most);
  }

  /** The oldest job whose turn is over, of the groups with more slots than `job`'s. */
  pastItsTurn(job: Job): Job | undefined {
    for (const [other, since] of this.#since) {
      if (other.tokens.length - since >= TURN_TOKENS && this.#slotsOf(other) > this.#slotsOf(job))
        return other;
    }
    return undefined;
  }

  #slotsOf(job: Job): number {
    return this.#slotsOfGroups.get(job.request.group) ?? 0;
  }
}
