// A model of a prefix cache that evicts the least recently used piece or state, deepest first. It wastes nothing on
// partly filled pages, and needs no room for a request until that has ended, apart from a step's two states.
import { type Layout, TOKEN_BYTES } from './layouts.js';
import { lengthOf, type Request } from './request.js';

/** Where it keeps states, besides where a prompt resumed and where it left the cached tokens. */
const PLACEMENTS: ((marks: number[], end: number) => number[])[] = [
  (_, end) => [end],
  (marks) => marks.slice(-1),
  (marks, end) => [...marks.slice(-1), end],
  (marks, end) => [...marks, end],
];

/** A number for each prefix of the request's pieces, which equal prefixes share. */
function prefixesOf(
  { prompt, reply }: Request,
  known: Map<string, number>,
): { key: number; length: number }[] {
  let key = 0;
  return [...prompt, ...reply].map(({ id, length }) => {
    const name = `${key} ${id} ${length}`;
    key = known.get(name) ?? known.size + 1;
    known.set(name, key);
    return { key, length };
  });
}

function computedWith(
  placement: (typeof PLACEMENTS)[number],
  requests: Request[],
  stateBytes: number,
  maxBytes: number,
): number {
  const known = new Map<string, number>();
  // Bytes, oldest first. A state has the negative key of the prefix that it follows.
  const held = new Map<number, number>();
  let [bytes, computed] = [0, 0];
  const touch = (key: number, size: number): void => {
    if (!held.delete(key)) bytes += size;
    held.set(key, size);
  };

  for (const request of requests) {
    const pieces = prefixesOf(request, known);
    const promptTokens = lengthOf(request.prompt);
    let [matched, resumed] = [0, 0];
    for (const { key, length } of pieces.slice(0, request.prompt.length)) {
      if (!held.has(key)) break;
      matched += length;
      if (stateBytes === 0 || held.has(-key)) resumed = matched;
    }
    computed += Math.max(1, promptTokens - resumed);

    let end = promptTokens + lengthOf(request.reply);
    const states = new Set([resumed, matched, ...placement(request.marks, end)]);
    for (const { key, length } of pieces.reverse()) {
      // A state can be taken only where the model has run.
      if (stateBytes > 0 && states.has(end) && (end > resumed || held.has(-key))) touch(-key, stateBytes);
      touch(key, length * TOKEN_BYTES);
      end -= length;
    }
    for (const [key, size] of held) {
      if (bytes <= maxBytes - 2 * stateBytes) break;
      held.delete(key);
      bytes -= size;
    }
  }
  return computed;
}

/** The prompt tokens that LRU computes, with the placement of states that suits this traffic best. */
export function computedByLru(requests: Request[], { stateBytes }: Layout, maxBytes: number): number {
  return Math.min(...PLACEMENTS.map((placement) => computedWith(placement, requests, stateBytes, maxBytes)));
}
