// One request's drafts: the guesses of its most promising source, and how likely each is to hold.
import type { Guess, Kind, Source } from './source.js';

/**
 * A kind of guess starts at its prior chance, with the weight of `PRIOR_GUESSES` observed ones. The chance then follows
 * a moving average over about `REMEMBERED_GUESSES`.
 */
const PRIOR_GUESSES = 6;
const REMEMBERED_GUESSES = 64;

export interface Offer {
  tokens: number[];
  /** For each token, the chance that it and all before it are accepted. */
  chances: number[];
}

const sum = (values: readonly number[]) => values.reduce((total, value) => total + value, 0);

export class Drafter {
  /** Each source's latest guesses, less those that have come true. */
  readonly #pending: Map<Source, Guess[]>;
  readonly #records = new Map<Kind, { chance: number; guesses: number }>();
  readonly #stopTokens: Int32Array;

  constructor(sources: readonly Source[], stopTokens: Int32Array) {
    this.#pending = new Map(sources.map((source) => [source, []]));
    this.#stopTokens = stopTokens;
  }

  /**
   * Compares the reply's next token with each source's guess, drafted or not, so the chances are learnt without a pass.
   */
  append(token: number): void {
    for (const [source, guesses] of this.#pending) {
      source.append(token);
      const guess = guesses.shift();
      if (!guess) continue;
      const record = this.#recordOf(guess.kind);
      record.guesses = Math.min(record.guesses + 1, REMEMBERED_GUESSES);
      record.chance += (Number(guess.token === token) - record.chance) / record.guesses;
      if (guess.token !== token) guesses.length = 0;
    }
  }

  offer(most: number): Offer {
    let best: Offer = { tokens: [], chances: [] };
    for (const source of this.#pending.keys()) {
      const guesses = source.guess(most);
      // A stop token is never fed to the model.
      const stop = guesses.findIndex(({ token }) => this.#stopTokens.includes(token));
      if (stop >= 0) guesses.length = stop;
      this.#pending.set(source, guesses);
      let chance = 1;
      const chances = guesses.map(({ kind }) => (chance *= this.#recordOf(kind).chance));
      if (sum(chances) > sum(best.chances)) best = { tokens: guesses.map(({ token }) => token), chances };
    }
    return best;
  }

  #recordOf(kind: Kind) {
    const record = this.#records.get(kind) ?? { chance: kind.prior, guesses: PRIOR_GUESSES };
    this.#records.set(kind, record);
    return record;
  }
}
