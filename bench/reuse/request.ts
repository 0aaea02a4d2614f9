// Requests as runs of tokens, which both pagewise and the model of LRU can replay.

/** A run of one token id, which no other text has. */
export interface Piece {
  id: number;
  length: number;
}

export interface Request {
  prompt: Piece[];
  /** Positions at which pieces end. */
  marks: number[];
  reply: Piece[];
}

export interface Traffic {
  name: string;
  requests: Request[];
  /** The budgets to try, as multiples of `bytesNeeded`. */
  budgets: number[];
  /** Whether the targets apply, besides that of being no worse than LRU. */
  hasTargets: boolean;
  /** Given the bytes of a token in the full layers, and those of a state or window. */
  bytesNeeded(tokenBytes: number, stateBytes: number): number;
}

export function lengthOf(pieces: Piece[]): number {
  return pieces.reduce((sum, { length }) => sum + length, 0);
}

export function tokensOf(pieces: Piece[]): Int32Array {
  const tokens = new Int32Array(lengthOf(pieces));
  let end = 0;
  for (const { id, length } of pieces) {
    tokens.fill(id, end, end + length);
    end += length;
  }
  return tokens;
}
