// The sets of workloads that the benchmark can show.
import { KV_TYPES } from '../layer-types.js';
import { DECODE_8K, PREFILL_2K, STANDARD, shape, type Types, typesOf, type Workload } from './workloads.js';

/** An entry's workloads, each in every one of its types, are timed in turns and compared with the first. */
export type View = [Workload[], Types[]][];

const f16 = typesOf('f16');
const narrow = KV_TYPES.filter((type) => type !== 'f32');
const gemma2 = { ...shape(8, 4, 256), softcap: 50 };

/** `tokens` new ones, which end a context of `keys`. */
function ending(label: string, layer: Workload['layer'], tokens: number, keys: number): Workload {
  return { name: `${tokens > 1 ? 'chunk' : 'decode'}-${label}`, layer, tokens, past: keys - tokens };
}

export const VIEWS = {
  standard: STANDARD.map(([workload, types]) => [[workload], types]),
  types: [PREFILL_2K, DECODE_8K].map((workload) => [
    [workload],
    [f16, ...KV_TYPES.filter((type) => type !== 'f16').map((type) => typesOf(type))],
  ]),
  pairs: [PREFILL_2K, DECODE_8K].flatMap(
    (workload): View =>
      narrow.map((keyType) => {
        const pairs = narrow.map((valueType) => typesOf(keyType, valueType));
        return [[workload], keyType === 'f16' ? pairs : [f16, ...pairs]];
      }),
  ),
  bf16: [512, 1].flatMap(
    (tokens): View =>
      [1, 2, 4, 8, 16, 32].map((k) => [[ending(`${k}k`, gemma2, tokens, 1024 * k)], [f16, typesOf('bf16')]]),
  ),
  shapes: [256, 1].flatMap(
    (tokens): View => [
      [
        [2, 3, 4, 6, 7, 8].map((ratio) => ending(`${4 * ratio}/4`, shape(4 * ratio, 4, 128), tokens, 4096)),
        [f16],
      ],
      [[64, 80, 96, 128, 256].map((size) => ending(`d${size}`, shape(16, 4, size), tokens, 4096)), [f16]],
    ],
  ),
  long: [64, 1].map((tokens) => [
    [8000, 80_000].map((keys) => ending(`${keys}`, DECODE_8K.layer, tokens, keys)),
    [f16],
  ]),
  cores: STANDARD.filter(([{ selected }]) => !selected).map(([workload]) => [[workload], [f16]]),
} satisfies Record<string, View>;
