import { addon } from './addon.js';
import type { CacheOptions } from './cache.js';
import { CACHE_FIELDS } from './cache.js';
import * as check from './checks.js';
import { toLayers } from './layers.js';

/**
 * The `maxBytes` with which one sequence can reach `tokens` in steps of up to `chunkTokens` (default 512).
 * It allocates nothing. Whatever a cache has beyond that keeps checkpoints and other prompts.
 */
export function estimateBytes(options: CacheOptions, tokens: number, chunkTokens = 512): number {
  return addon.estimateBytes(
    toLayers(check.fields('options', options, CACHE_FIELDS)),
    check.integer('tokens', tokens, 0, check.MAX_TOKENS),
    check.integer('chunkTokens', chunkTokens, 1, check.MAX_TOKENS),
  );
}
