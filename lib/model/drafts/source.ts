// What a source of drafts gives. Drafter learns how far to trust each kind of guess.

/** Guesses of one kind come true about equally often. Kinds are told apart by identity. */
export interface Kind {
  /** The chance of being right once the guesses before it are, until the request has shown its own. */
  readonly prior: number;
}

export interface Guess {
  token: number;
  kind: Kind;
}

/** It belongs to one request, and sees nothing of any other. */
export interface Source {
  /** Takes the reply's next token. */
  append(token: number): void;
  /** Up to `most` tokens that may come next, in order. */
  guess(most: number): Guess[];
}
