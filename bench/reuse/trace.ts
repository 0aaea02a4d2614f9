// Reads a production trace in the format of Mooncake's: github.com/kvcache-ai/Mooncake, FAST25-release/traces
// (Apache-2.0; Qin et al., "Mooncake: Trading More Storage for Less Computation", FAST 2025).
import { readFileSync } from 'node:fs';
import * as check from '../../lib/checks.js';
import type { Request, Traffic } from './request.js';

const BLOCK_TOKENS = 512;
const UNIT_TOKENS = 1e6;
// Above the trace's own ids.
const FIRST_REPLY_ID = 2 ** 30;

/** A line gives an id for each block of the prompt, and nothing of the reply but its length. */
function toRequest(line: string, index: number): Request {
  const fields: Record<string, unknown> = JSON.parse(line);
  const name = (field: string): string => `${field} of request ${index + 1}`;
  const length = check.integer(name('input_length'), fields.input_length, 1);
  const replyLength = check.integer(name('output_length'), fields.output_length, 0);
  const ids = check.integers(name('hash_ids'), fields.hash_ids);
  return {
    prompt: Array.from(ids, (id, block) => ({
      id,
      length: Math.min(BLOCK_TOKENS, length - block * BLOCK_TOKENS),
    })),
    // The last block has another id in the next turn, so the whole blocks stand for the last message.
    marks: length < BLOCK_TOKENS ? [] : [length - (length % BLOCK_TOKENS)],
    reply: [{ id: FIRST_REPLY_ID + index, length: Math.max(1, replyLength) }],
  };
}

/** Its budgets are in millions of tokens. */
export function readTrace(path: string): Traffic {
  return {
    name: 'production trace',
    requests: readFileSync(path, 'utf8').trim().split(/\s*\n/).map(toRequest),
    budgets: [1, 2, 4, 8, 16],
    hasTargets: false,
    bytesNeeded: (tokenBytes) => UNIT_TOKENS * tokenBytes,
  };
}
