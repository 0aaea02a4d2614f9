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
  { tokens, ends }: Prompt,
  messages: readonly Message[],
): Miss | undefined {
  const { matched, reused, shifted, reason } = reuse;
  // All that comes before the latest reply was the prompt of an earlier request.
  const reply = messages.findLastIndex(({ role }) => role === 'assistant');
  const earlier = ends.reduce(
    (most, { message, length }) => (message < reply ? Math.max(most, length) : most),
    0,
  );
  const expected = Math.max(matched, reason === 'evicted' && reply < 0 ? tokens.length : earlier);
  const lostTokens = expected - reused - shifted;
  if (lostTokens < WORTH_REPORTING_TOKENS) return undefined;
  const message = ends.find(({ length }) => length > matched)?.message ?? messages.length - 1;
  const { role } = messages[message] as Message;
  const description = `lost ${lostTokens} of ${tokens.length} tokens, from messages[${message}] (${role}): ${explain(reuse)}`;
  return { message, role, lostTokens, reason, description };
}
