// Small concurrency primitives. They are written here because the core must load without any npm library.

/** Runs tasks in order of arrival, as many at once as their weights allow. */
export class Semaphore {
  readonly #capacity: number;
  readonly #waiting: { weight: number; start(): void }[] = [];
  #taken = 0;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  get isIdle(): boolean {
    return this.#taken === 0;
  }

  /** A task whose weight is above the capacity runs alone. */
  async run<Result>(weight: number, task: () => Promise<Result>): Promise<Result> {
    await new Promise<void>((start) => {
      this.#waiting.push({ weight, start });
      this.#admit();
    });
    try {
      return await task();
    } finally {
      this.#taken -= weight;
      this.#admit();
    }
  }

  #admit(): void {
    for (let next = this.#waiting[0]; next !== undefined; next = this.#waiting[0]) {
      if (!this.isIdle && this.#taken + next.weight > this.#capacity) return;
      this.#taken += next.weight;
      this.#waiting.shift();
      next.start();
    }
  }
}

/** Runs tasks with the same key one after another. */
export class KeyedMutex {
  readonly #locks = new Map<string, Semaphore>();

  async run<Result>(key: string, task: () => Promise<Result>): Promise<Result> {
    const lock = this.#locks.get(key) ?? new Semaphore(1);
    this.#locks.set(key, lock);
    try {
      return await lock.run(1, task);
    } finally {
      if (lock.isIdle && this.#locks.get(key) === lock) this.#locks.delete(key);
    }
  }
}

/** A condition variable. */
export class Condition {
  readonly #waiters: (() => void)[] = [];

  wait(): Promise<void> {
    return new Promise((resolve) => this.#waiters.push(resolve));
  }

  notifyAll(): void {
    for (const wake of this.#waiters.splice(0)) wake();
  }
}

/** Starts the items in order, at most `limit` at once. Even if one rejects, none is running when this settles. */
export async function mapConcurrently<Item, Result>(
  items: readonly Item[],
  limit: number,
  task: (item: Item, index: number) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  const entries = items.entries();
  const work = async (): Promise<void> => {
    for (const [index, item] of entries) results[index] = await task(item, index);
  };
  const outcomes = await Promise.allSettled(Array.from({ length: Math.min(limit, items.length) }, work));
  for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  return results;
}

/** Waits for `work`, but no longer than `ms`. */
export async function waitAtMost(ms: number, work: Promise<unknown>): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise((resolve) => {
    timer = setTimeout(resolve, ms);
  });
  await Promise.race([work, late]).finally(() => clearTimeout(timer));
}
