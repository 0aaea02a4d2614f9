import type { Reuse } from 'pagewise';

/** Why a prompt was not all found in the cache, or `undefined` if it continues what was there. */
export function explainMiss(
  { reason, matched, reused, layer }: Reuse,
  checkpoints: number[],
): string | undefined {
  const message = checkpoints.filter((end) => end <= matched).length + 1;
  const place = message > checkpoints.length ? 'after its last message' : `in its message ${message}`;
  const explanations: Partial<Record<string, string>> = {
    cold: 'no cached prompt starts like this one',
    evicted: 'more of this prompt was cached, but was evicted; a larger --cache-mib would have kept it',
    diverged: `the prompt leaves the cached ones at token ${matched}, ${place}`,
    'no-checkpoint': `${matched} tokens match, but layer ${layer} has no saved state after token ${reused}`,
    'window-evicted': `${matched} tokens match, but layer ${layer} has dropped its window there`,
  };
  return reason === 'hit' ? undefined : (explanations[reason] ?? reason);
}
