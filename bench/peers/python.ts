import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const here = (path: string): string => fileURLToPath(new URL(path, import.meta.url));

const SETTINGS = {
  // NumPy's threads would spin beside the peer's, and unbound OpenMP threads can wake up on one core.
  OPENBLAS_NUM_THREADS: '1',
  OMP_PROC_BIND: 'true',
  // PACE's and vLLM's guides ask for tcmalloc, and PACE's for huge pages. This makes glibc keep freed memory
  // as tcmalloc does, so that a new output costs no page faults, and ask for huge pages.
  GLIBC_TUNABLES: `glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=${2 ** 28}:glibc.malloc.hugetlb=1`,
  ORT_DISABLE_TELEMETRY: '1',
};

/** The environments that bench/peers/install makes. */
export type Venv = 'venv' | 'venv-torch-2.13';

/** How to run a script of this folder. */
export function pythonCommand(
  script: string,
  venv: Venv = 'venv',
): { python: string; args: string[]; env: NodeJS.ProcessEnv } {
  const python = here(`build/${venv}/bin/python`);
  if (!existsSync(python)) throw new Error('the peers are not installed; run bench/peers/install');
  // The prefix keeps compiled modules out of the source folder.
  const args = ['-X', `pycache_prefix=${here('build/pycache')}`, here(script)];
  return { python, args, env: { ...process.env, ...SETTINGS } };
}
