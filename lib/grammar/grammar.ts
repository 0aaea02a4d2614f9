// A compiled grammar: one graph of states over bytes, in which an edge may also call another part of the graph.
// A rule is just the state at which it starts, and it returns on reaching `END`.

/** Plain data, so that one thread can compile it and another run it. Every state in it can reach `END`. */
export interface Grammar {
  readonly start: number;
  /** The edges of state `s` are those from `firstEdges[s]` to just before `firstEdges[s + 1]`. */
  readonly firstEdges: Int32Array;
  /** Each edge's kind in the low `KIND_BITS`, and its argument above them. */
  readonly labels: Int32Array;
  readonly targets: Int32Array;
  /** Tokens that are never drawn, whatever they spell. */
  readonly bannedTokens: Int32Array;
}

export const END = 0;
export const KIND_BITS = 3;
export const KIND_MASK = 2 ** KIND_BITS - 1;
export const MAX_ARGUMENT = 2 ** (31 - KIND_BITS) - 1;

/** Reads a byte. The argument is `256 * lowest + highest`. */
export const BYTE = 0;
/**
 * Added to `BYTE`'s argument on all edges of a state within a long list of texts. Such a state has no other kind of
 * edge, and at most one edge for a byte.
 */
export const IN_LIST = 2 ** 16;
/** Reads nothing. */
export const SKIP = 1;
/** Adds one to the count of this call of the rule, which must not pass the argument. */
export const COUNT = 2;
/** Reads a text of the rule that the argument names. The argument of the kinds below is a rule too. */
export const CALL = 3;
/**
 * Like `CALL`, but refuses a text that the calling rule has already read by such an edge, as for the items of a set.
 * The called rule must not have such edges itself.
 */
export const CALL_NEW = 4;
/** Reads nothing, and is open only while `CALL_NEW` has a text left. */
export const IF_NEW = 5;

const MAX_COPIED_MIB = 64;

/** Each of a request's `n` replies takes a copy of its grammar to the model. */
export function checkCopies(grammar: Grammar | undefined, n: number): void {
  const bytes = Object.values(grammar ?? {}).reduce(
    (sum: number, part) => sum + (Object(part).byteLength ?? 0),
    0,
  );
  if (n * bytes > MAX_COPIED_MIB * 2 ** 20)
    throw new RangeError(
      `n is too large for this schema: its copies pass the limit of ${MAX_COPIED_MIB} MiB`,
    );
}
