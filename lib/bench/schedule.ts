// Plays the protocol of native/cpu/shared_region.h on simulated threads. All times are in seconds.
import type { NativeJoinCosts, NativeRegion } from '../../binding.js';

/** A cache line that threads update atomically, one at a time. It is free to the thread that has it. */
class CacheLine {
  readonly #handOver: number;
  #holder = 0;
  #freeAt = 0;

  constructor(handOver: number) {
    this.#handOver = handOver;
  }

  /** When an update that the thread starts at `time` is done. */
  update(thread: number, time: number): number {
    this.#freeAt = Math.max(time, this.#freeAt) + (thread === this.#holder ? 0 : this.#handOver);
    this.#holder = thread;
    return this.#freeAt;
  }
}

/**
 * When a waiting thread sees that all these tasks are done. Each updates one shared counter, one after another.
 */
function allCounted(ends: number[], handOver: number): number {
  if (ends.length === 0) return 0;
  return ends.toSorted((a, b) => a - b).reduce((time, end) => Math.max(time, end) + handOver, 0) + handOver;
}

/** How long the caller spends in a region. Threads claim its tasks in order, as they come free. */
export function scheduledTime(
  { threads, stages }: Pick<NativeRegion, 'threads' | 'stages'>,
  costs: NativeJoinCosts,
): number {
  const tasks = stages.flatMap(({ seconds }) => [...seconds]);
  if (Math.min(threads, tasks.length) <= 1) return tasks.reduce((sum, seconds) => sum + seconds, 0);

  // Half the cost of a region passes before a helper starts, and half after the last one leaves.
  const freeAt = Array.from({ length: Math.min(threads, tasks.length) }, (_, i) =>
    i > 0 ? costs.region / 2 : 0,
  );
  const claims = new CacheLine(costs.handOver);
  const finishedAt: number[] = [];
  const entered = new Set([0]);
  for (const { waitsFor, seconds } of stages) {
    const gate = Math.max(0, ...finishedAt.slice(0, waitsFor));
    const ends = Array.from(seconds, (duration) => {
      const soonest = Math.min(...freeAt);
      const thread = freeAt.indexOf(soonest);
      const end = Math.max(claims.update(thread, soonest), gate) + duration;
      entered.add(thread);
      // The thread also spends one cache-line transfer on counting its task as finished.
      freeAt[thread] = end + costs.handOver;
      return end;
    });
    finishedAt.push(allCounted(ends, costs.handOver));
  }
  const leaving = freeAt.filter((_, thread) => entered.has(thread));
  return allCounted(leaving, costs.handOver) + costs.region / 2;
}
