// A long list of texts, such as an enum, has thousands of states, and one mask may visit them all. It follows them
// here, in the grammar itself, since a position of the automaton for each would take too long to make.
import { BYTE, type Grammar, IN_LIST, KIND_BITS, KIND_MASK } from './grammar.js';

export function isInList({ firstEdges, labels }: Grammar, state: number): boolean {
  const first = firstEdges[state] as number;
  const label = first < (firstEdges[state + 1] as number) ? (labels[first] as number) : 0;
  return (label & KIND_MASK) === BYTE && label >> KIND_BITS >= IN_LIST;
}

export function nextInList(
  { firstEdges, labels, targets }: Grammar,
  state: number,
  byte: number,
): number | undefined {
  for (let edge = firstEdges[state] as number; edge < (firstEdges[state + 1] as number); edge++)
    if ((((labels[edge] as number) >> KIND_BITS) & 255) === byte) return targets[edge];
  return undefined;
}
