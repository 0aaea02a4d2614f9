// What a store adds to scheduling: a prompt is prefetched before it may open, and a sequence is saved as it closes.
import { setTimeout } from 'node:timers/promises';
import type { KvCache, Sequence } from '../index.js';
import type { Job } from './job.js';

/** After a pass that blocked the event loop, a busy store gets this share of the pass's time for its calls. */
const STORE_SHARE = 0.1;

/** What it needs of the scheduler. */
export interface Queue {
  /** Those of the jobs that would be among the next to open. */
  nextInLine(jobs: readonly Job[]): Job[];
  hasRoom(job: Job): boolean;
  enqueue(job: Job): void;
  /** A sequence has been saved, and its pages are released. */
  saved(): void;
}

/** Without a store, jobs pass straight through and sequences just close. */
export class StoreWork {
  readonly #cache: KvCache;
  readonly #queue: Queue;
  readonly #hasStore: boolean;
  /** The jobs that need a prefetch, and whether it has started. */
  readonly #prefetching = new Map<Job, boolean>();
  readonly #saving = new Set<Promise<void>>();

  constructor(cache: KvCache, queue: Queue) {
    this.#cache = cache;
    this.#queue = queue;
    this.#hasStore = cache.stats().store !== undefined;
  }

  /** How many sequences have closed, and keep their pages until the store has them. */
  get saves(): number {
    return this.#saving.size;
  }

  /** The job joins the queue once its prompt is prefetched. */
  add(job: Job): void {
    if (this.#hasStore) this.#prefetching.set(job, false);
    else this.#queue.enqueue(job);
  }

  remove(job: Job): void {
    this.#prefetching.delete(job);
  }

  /** Only for the jobs that are next in line. More would evict each other's pages before they open. */
  startPrefetches(): void {
    if (this.#prefetching.size === 0) return;
    for (const job of this.#queue.nextInLine([...this.#prefetching.keys()]))
      if (this.#prefetching.get(job) === false) void this.#prefetch(job);
  }

  close(sequence: Sequence): void {
    if (this.#hasStore) this.#save(sequence);
    else sequence.close();
  }

  #save(sequence: Sequence): void {
    const saved = sequence
      .saveAndClose()
      .catch(() => sequence.close())
      .then(() => {
        this.#saving.delete(saved);
        this.#queue.saved();
      });
    this.#saving.add(saved);
  }

  /** Resolves when a save has ended, or at once if there is none. */
  async anySaved(): Promise<void> {
    if (this.#saving.size > 0) await Promise.race(this.#saving);
  }

  /** A prefetch or a save is many calls in a row, and each would otherwise wait for a whole pass. */
  async catchUp(passMs: number): Promise<void> {
    const until = performance.now() + STORE_SHARE * passMs;
    const isBusy = () => this.#prefetching.size > 0 || this.#cache.stats().store?.queued;
    while (this.#hasStore && performance.now() + 1 < until && isBusy()) await setTimeout(1);
  }

  async #prefetch(job: Job): Promise<void> {
    this.#prefetching.set(job, true);
    // Pending saves hold pages, so wait for them if the prefetched prompt would not fit otherwise.
    if (this.#saving.size > 0 && !this.#queue.hasRoom(job)) await Promise.all(this.#saving);
    // `prefetch` rejects only for bad arguments, and `open` will report those.
    await this.#cache.prefetch(job.tokens, job.request.open).catch(() => 0);
    if (this.#prefetching.delete(job)) this.#queue.enqueue(job);
  }
}
