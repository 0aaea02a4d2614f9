import { describe } from 'vitest';
import { capabilities, type Isa } from '../../lib/index.js';

/** A suite for each instruction set. Those that this CPU cannot run are reported as skipped. */
export function describeEachIsa(suite: (isa: Isa) => void) {
  for (const isa of ['portable', 'avx2', 'avx512', 'avx512bf16', 'neon'] as const) {
    describe.skipIf(!capabilities().isas.includes(isa))(isa, () => suite(isa));
  }
}
