import { existsSync } from 'node:fs';
import { delimiter } from 'node:path';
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

/** Whether bench/peers/install has made this folder. */
export function isInstalled(folder: string): boolean {
  return existsSync(here(`build/${folder}`));
}

/** How to run a script of this folder. The packages in `folders` come before those of the venv. */
export function pythonCommand(
  script: string,
  folders: readonly string[] = [],
): { python: string; args: string[]; env: NodeJS.ProcessEnv } {
  if (!isInstalled('venv')) throw new Error('the peers are not installed; run bench/peers/install');
  const PYTHONPATH = folders.map((folder) => here(`build/${folder}`)).join(delimiter);
  return {
    python: here('build/venv/bin/python'),
    // Keeps compiled modules out of the source folder.
    args: ['-X', `pycache_prefix=${here('build/pycache')}`, here(script)],
    env: { ...process.env, ...SETTINGS, PYTHONPATH },
  };
}
