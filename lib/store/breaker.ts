const FAILURES_TO_OPEN = 3;

/** A circuit breaker. A few failures in a row open it, and from then on it allows one trial after each pause. */
export class Breaker {
  readonly #pauseMs: number;
  #failures = 0;
  #retryAt = 0;

  constructor(pauseMs: number) {
    this.#pauseMs = pauseMs;
  }

  get isOpen(): boolean {
    return this.#failures >= FAILURES_TO_OPEN;
  }

  /**
   * Whether the pause is over. If so, the caller makes the one trial call, and no other is allowed until it
   * reports.
   */
  claimTrial(): boolean {
    if (performance.now() < this.#retryAt) return false;
    this.#retryAt = Number.POSITIVE_INFINITY;
    return true;
  }

  report(succeeded: boolean): void {
    this.#failures = succeeded ? 0 : this.#failures + 1;
    this.#retryAt = performance.now() + this.#pauseMs;
  }
}
