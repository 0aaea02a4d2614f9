// What is compared with the peers. A user picks the fastest thing of a size, so a row is a workload and a size.
import type { View } from '../../lib/bench/views.js';
import { nameOf, type Workload } from '../../lib/bench/workloads.js';
import type { KvType } from '../../lib/layer-types.js';
import { capabilities } from '../../lib/machine.js';

/** The types that pagewise may enter a row with. Each peer's module says what it enters with. */
export const TYPES_OF_SIZE = {
  '16 bits': ['f16', 'bf16', 'i16'],
  bf16: ['bf16'],
  '8 bits': ['q8_0', 'i8'],
  q4_0: ['q4_0'],
} as const satisfies Record<string, readonly KvType[]>;

export type Size = keyof typeof TYPES_OF_SIZE;

/** An output with a larger relative error is wrong, and stops the run. A wrong mask or layout costs over 0.5. */
export const ERROR_LIMITS: Record<Size, number> = { '16 bits': 0.02, bf16: 0.02, '8 bits': 0.2, q4_0: 0.3 };

/** Speed-ups over the fastest peer, set for a CPU with AVX512-BF16. */
const TARGETS: Record<string, Partial<Record<Size, number>>> = {
  'prefill-2k': { '16 bits': 1.15, bf16: 1.1, '8 bits': 2.0 },
  'chunk-8k': { '16 bits': 1.15, '8 bits': 2.4 },
  'decode-8k': { '16 bits': 2.0, bf16: 1.8, '8 bits': 2.6, q4_0: 2.4 },
  'decode-512': { '16 bits': 1.5 },
  'window-decode': { '16 bits': 1.4 },
  'mla-decode': { '16 bits': 1.8, '8 bits': 2.0 },
  'mla-prefill': { '16 bits': 1.15 },
  'shared-prefix': { '16 bits': 2.6 },
  'sparse-decode': { '8 bits': 3.5 },
};

/** For the geometric mean of all the rows above. With BF16 the peers are stronger. */
export const MEAN_TARGET = capabilities().isas.includes('avx512bf16') ? 2.0 : 2.5;
export const TARGETED_ROWS = Object.values(TARGETS).flatMap((sizes) => Object.keys(sizes)).length;

export function targetOf(workload: string, size: Size): number | undefined {
  return TARGETS[workload]?.[size];
}

/** The last size that lists a type, which for bf16 is its own. A pair of two types has none. */
function sizeOf(name: string): Size | undefined {
  return (Object.keys(TYPES_OF_SIZE) as Size[]).findLast((size) =>
    TYPES_OF_SIZE[size].some((type) => type === name),
  );
}

/** Each workload of a view with the sizes of its types, and the types that no size holds. */
export function rowsOf(view: View): { rows: Map<Workload, Set<Size>>; sizeless: Set<string> } {
  const rows = new Map<Workload, Set<Size>>();
  const sizeless = new Set<string>();
  for (const [workloads, pairs] of view) {
    for (const workload of workloads) {
      for (const name of pairs.map(nameOf)) {
        const size = sizeOf(name);
        if (size === undefined) sizeless.add(name);
        else rows.set(workload, (rows.get(workload) ?? new Set<Size>()).add(size));
      }
    }
  }
  return { rows, sizeless };
}
