import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

const entry = new URL('../../dist/index.js', import.meta.url);

/**
 * Runs `main(pagewise)` in a process of its own, and resolves to what it returns. The process must end by
 * itself. `main` is sent as text, so it can use nothing from around it.
 */
export async function inChild(main, { flags = [], addressKib = 0 } = {}) {
  const code = `import('${entry}').then(${main}).then((result) => console.log(JSON.stringify(result)))`;
  const node = [process.execPath, ...flags, '-e', code];
  const [program, ...args] = addressKib
    ? ['sh', '-c', `ulimit -v ${addressKib} && exec "$@"`, 'sh', ...node]
    : node;
  // Each of glibc's arenas reserves 64 MiB of address space.
  const { stdout } = await promisify(execFile)(program, args, {
    env: { ...process.env, MALLOC_ARENA_MAX: '2' },
  });
  return JSON.parse(stdout);
}
