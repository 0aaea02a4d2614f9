import type { CacheOptions } from '../cache.js';
import type { KvType } from '../layer-types.js';
import { capabilities } from '../machine.js';

/**
 * i16 is as large as f16 and more accurate, so a model takes it where it was measured to be no slower. The GPU has no
 * kernel for it, and NEON has never been timed.
 */
export function defaultKvType({ device = 'cpu', isa }: Pick<CacheOptions, 'device' | 'isa'> = {}): KvType {
  return device === 'cpu' && /^avx/.test(isa ?? capabilities().isa) ? 'i16' : 'f16';
}
