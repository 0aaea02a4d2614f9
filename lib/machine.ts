import type { NativeMachine } from '../binding.js';
import { addon } from './addon.js';
import * as check from './checks.js';

const ISAS = ['portable', 'avx2', 'avx512', 'avx512bf16', 'neon'] as const;
const MAX_THREADS = 1024;

export type Isa = (typeof ISAS)[number];

export interface MachineOptions {
  /** The most threads that one call uses. Default `capabilities().cores`, and at most `capabilities().threads`. */
  threads?: number;
  /** Default `capabilities().isa`. */
  isa?: Isa;
}

export interface Capabilities {
  /** The default instruction set. */
  isa: Isa;
  /** Those that this CPU can run. */
  isas: Isa[];
  cuda: boolean;
  /** The size of the thread pool: the CPUs that this process may use. */
  threads: number;
  /** How many of those are physical performance cores, which is the default number of threads. */
  cores: number;
}

export const MACHINE_FIELDS = ['threads', 'isa'] as const;

export function capabilities(): Capabilities {
  return addon.capabilities() as Capabilities;
}

export function toMachine({ threads, isa }: { threads?: unknown; isa?: unknown }): NativeMachine {
  return {
    threads: threads === undefined ? 0 : check.integer('threads', threads, 1, MAX_THREADS),
    isa: isa === undefined ? '' : check.oneOf('isa', isa, ISAS),
  };
}
