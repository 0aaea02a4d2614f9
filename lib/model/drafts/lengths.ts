// How much of each request's offer a pass should verify: as much as gives the most tokens for its time.
import type { PassCosts, Shape } from './pass-costs.js';

/** In passes of one token. A pass of a new shape makes llama.cpp build its graph again, and so does the next. */
const RESHAPING = 0.06;
/** The most that the others' drafts may be expected to slow a request. */
const MOST_SLOWDOWN = 1.15;

export interface Candidate {
  /** The tokens that its row has before any draft. */
  lacking: number;
  chances: readonly number[];
}

export interface Graphs {
  /** A recurrent model's rows share a graph only if they have one length, and it cannot keep a part of a row. */
  hasState: boolean;
  isPacked: boolean;
}

export function shapeOf(lengths: readonly number[], { hasState, isPacked }: Graphs): Shape {
  return {
    graphs: !isPacked ? lengths.length : hasState ? new Set(lengths).size : 1,
    tokens: lengths.reduce((sum, length) => sum + length, 0),
  };
}

/** The lengths add up to at most `most`. */
export function chooseLengths(
  candidates: readonly Candidate[],
  most: number,
  costs: PassCosts,
  graphs: Graphs,
): number[] {
  const likeliest = candidates
    .flatMap(({ chances }, row) =>
      chances.map((chance, i) => ({ row, chance, reached: chances[i - 1] ?? 1 })),
    )
    .sort((a, b) => b.chance - a.chance)
    .slice(0, most);
  const lengths = candidates.map(({ lacking }) => lacking);
  const expected = candidates.map(() => 1);
  // Tokens that were accepted earlier have to be computed whatever is chosen.
  const owed = candidates.reduce((sum, { lacking }) => sum + lacking - 1, 0);
  const cost = () => {
    const shape = shapeOf(lengths, graphs);
    return costs.of({ ...shape, tokens: shape.tokens - owed });
  };
  const plainCost = cost();
  let best = { rate: candidates.length / plainCost, lengths: [...lengths] };
  // What rejections are expected to add to the next pass, which computes those rows again.
  const again: Shape = { graphs: 0, tokens: 0 };
  for (const { row, chance, reached } of likeliest) {
    if (graphs.hasState) {
      again.tokens += (reached - chance) * (lengths[row] as number);
      if (graphs.isPacked && candidates.length > 1) again.graphs += reached - chance;
    }
    (lengths[row] as number)++;
    (expected[row] as number) += chance;
    const time = cost() + costs.of(again) + RESHAPING;
    const rate = expected.reduce((sum, tokens) => sum + tokens) / time;
    const isFair = time / Math.min(...expected) <= MOST_SLOWDOWN * plainCost;
    if (isFair && rate > best.rate) best = { rate, lengths: [...lengths] };
  }
  return candidates.map(({ lacking }, row) => (best.lengths[row] as number) - lacking);
}
