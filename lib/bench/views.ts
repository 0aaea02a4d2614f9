// The sets of workloads that the benchmark can show.
import { KV_TYPES } from '../layer-types.js';
import { DECODE_8K, PREFILL_2K, STANDARD, shape, type Types, typesOf, type Workload } from './workloads.js';

/** Each entry's types are timed in turns, and compared with the first of them. */
export type View = [Workload, Types[]][];

const f16 = typesOf('f16');
const narrow = KV_TYPES.filter((type) => type !== 'f32');
const gemma2 = { ...shape(8, 4, 256), softcap: 50 };

export const VIEWS = {
  standard: STANDARD,
  types: [PREFILL_2K, DECODE_8K].map((workload) => [
    workload,
    [f16, ...KV_TYPES.filter((type) => type !== 'f16').map((type) => typesOf(type))],
  ]),
  pairs: [PREFILL_2K, DECODE_8K].flatMap(
    (workload): View =>
      narrow.map((keyType) => {
        const pairs = narrow.map((valueType) => typesOf(keyType, valueType));
        return [workload, keyType === 'f16' ? pairs : [f16, ...pairs]];
      }),
  ),
  bf16: [512, 1].flatMap(
    (tokens): View =>
      [1, 2, 4, 8, 16, 32].map((k) => [
        { name: `${tokens > 1 ? 'chunk' : 'decode'}-${k}k`, layer: gemma2, tokens, past: 1024 * k - tokens },
        [f16, typesOf('bf16')],
      ]),
  ),
} satisfies Record<string, View>;
