// llama.cpp's threads meet at a barrier after every operator, and spin while they wait. When another program takes
// a core from one of them, all the others wait for it, and a pass can be several times slower than on one thread.
// So a model uses fewer threads while it does not get a core for each.

/** Passes are judged in stretches this long. The system counts a thread's time only every few milliseconds. */
const WINDOW_MS = 100;
/** Contention shows as this much of a core missing, together with the system taking cores away this often. */
const MISSING_CORES = 0.25;
const PREEMPTIONS_PER_MS = 0.02;
/** A shortage must last this long, since the model's own caller takes a core now and then. */
const SHORTAGE_MS = 300;
/** After this long, all threads are tried again. Each try that fails doubles it. */
const RETRY_MS = { least: 2000, most: 30_000 };
/** The wait is also this many times as long as the passes that suffered, since one of them can take seconds. */
const WAIT_PER_TRY = 20;

/** What the process has used over some passes. */
export interface Usage {
  wallMs: number;
  cpuMs: number;
  preemptions: number;
}

export function usageSoFar(): Usage {
  const { userCPUTime, systemCPUTime, involuntaryContextSwitches } = process.resourceUsage();
  return {
    wallMs: performance.now(),
    cpuMs: (userCPUTime + systemCPUTime) / 1000,
    preemptions: involuntaryContextSwitches,
  };
}

export class Contention {
  /** For the next pass. */
  threads: number;
  /** Falling. Each size needs a pool of its own, so there are few. */
  readonly #sizes: number[];
  #window: Usage = { wallMs: 0, cpuMs: 0, preemptions: 0 };
  #retryMs = RETRY_MS.least;
  #retryAt = 0;
  /** Since all threads last had their cores. A try that fails therefore ends with its first window. */
  #shortMs = 0;

  constructor(most: number) {
    this.threads = most;
    this.#sizes = [most, most - 1, 0.75 * most, 0.5 * most, 0.25 * most, 1].map((size) =>
      Math.max(1, Math.floor(size)),
    );
  }

  /** Takes the usage just before a pass, and just after it. */
  record(before: Usage, after: Usage): void {
    for (const name of ['wallMs', 'cpuMs', 'preemptions'] as const)
      this.#window[name] += after[name] - before[name];
    const { wallMs, cpuMs, preemptions } = this.#window;
    if (wallMs < WINDOW_MS) return;
    this.#window = { wallMs: 0, cpuMs: 0, preemptions: 0 };

    const [most = 1] = this.#sizes;
    const usable = cpuMs / wallMs + MISSING_CORES;
    if (this.threads > 1 && usable < this.threads && preemptions > PREEMPTIONS_PER_MS * wallMs) {
      this.#shortMs += wallMs;
      if (this.#shortMs < SHORTAGE_MS) return;
      this.#retryAt = after.wallMs + Math.min(Math.max(this.#retryMs, WAIT_PER_TRY * wallMs), RETRY_MS.most);
      if (this.threads === most) this.#retryMs = Math.min(2 * this.#retryMs, RETRY_MS.most);
      this.threads = this.#sizes.find((size) => size <= usable) ?? 1;
    } else if (this.threads === most) {
      this.#shortMs = 0;
      this.#retryMs = Math.max(this.#retryMs / 2, RETRY_MS.least);
    } else if (after.wallMs >= this.#retryAt) {
      this.threads = most;
    }
  }
}
