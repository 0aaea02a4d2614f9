// Guesses the text that a grammar leaves no choice about. The model still chooses how to split it into tokens.
import type { Matcher } from '../grammar.js';
import type { Guess, Kind, Source } from './source.js';

const INNER: Kind = { prior: 0.85 };
/** The model may join the last bytes with those that it is free to choose. */
const LAST: Kind = { prior: 0.5 };

export class Forced implements Source {
  #matcher: Matcher | undefined;

  /** The matcher is not the sampler's, so looking ahead cannot use up the work that the sampler is allowed. */
  constructor(matcher: Matcher) {
    this.#matcher = matcher;
  }

  append(token: number): void {
    this.#attempt((matcher) => matcher.accept(token));
  }

  guess(most: number): Guess[] {
    const tokens = this.#attempt((matcher) => matcher.forced()) ?? [];
    return tokens.map((token, i) => ({ token, kind: i < tokens.length - 1 ? INNER : LAST })).slice(0, most);
  }

  /** A grammar that takes too much work gives no more guesses. Only the sampler may fail the request. */
  #attempt<Result>(call: (matcher: Matcher) => Result): Result | undefined {
    try {
      return this.#matcher && call(this.#matcher);
    } catch {
      this.#matcher = undefined;
      return undefined;
    }
  }
}
