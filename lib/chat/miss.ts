// Reports a cache miss only for tokens that an earlier request should have cached, not for text that is simply
// new.
import type { Reuse } from '../index.js';
import type { Prompt } from './prompt.js';
import type { Message, Miss } from './types.js';

/** Templates rewrite a few tokens at the start of each reply, and those cost next to nothing. */
const WORTH_REPORTING_TOKENS = 32;

function explain({ reason, matched, layer }: Reuse): string {
  const explanations: Partial<Record<string, string>> = {
    cold: 'no cached prompt starts like this one',
    evicted: 'more of this prompt was cached, but was evicted; a larger cache would have kept it',
    'no-checkpoint': `${matched} tokens match, but layer ${layer} has no saved state there`,
    'window-evicted': `${matched} tokens match, but layer ${layer} has dropped its window there`,
  };
  return explanations[reason] ?? `the prompt leaves the cached ones at token ${matched}`;
}

export function findMiss(
  reuse: Reuse,
  { tokens, ends, overlap }: Prompt,
  messages: readonly Message[],
): Miss | undefined {
  const { matched, reused, shifted, reason } = reuse;
  // The cache may remember evicting a prompt that is no longer among the recent ones. All that comes before the
  // latest reply was then the prompt of an earlier request.
  const reply = messages.findLastIndex(({ role }) => role === 'assistant');
  const earlier = ends.findLast(({ message }) => message < reply)?.length ?? tokens.length;
  const evicted = reason === 'evicted' && overlap.common <= matched ? earlier : 0;
  const expected = Math.max(matched, evicted, overlap.common + overlap.repeated);
  const lostTokens = expected - reused - shifted;
  if (lostTokens < WORTH_REPORTING_TOKENS) return undefined;
  const message = ends.find(({ length }) => length > matched)?.message ?? messages.length - 1;
  const { role } = messages[message] as Message;
  const description = `lost ${lostTokens} of ${tokens.length} tokens, from messages[${message}] (${role}): ${explain(reuse)}`;
  return { message, role, lostTokens, reason, description };
}
