/** Bounds work by counting it. Unlike a clock, that gives the same answer on every machine. */
export class Budget {
  spent = 0;
  readonly #limit: number;
  readonly #subject: string;

  constructor(limit: number, subject: string) {
    this.#limit = limit;
    this.#subject = subject;
  }

  spend(steps: number): void {
    this.spent += steps;
    if (this.spent > this.#limit)
      throw new RangeError(`${this.#subject} takes more than the limit of ${this.#limit} steps`);
  }
}
