import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';

/** What a page's example that imports `specifier` prints. */
export function runExample(specifier: string, page = 'README.md'): string {
  const root = new URL('../..', import.meta.url);
  const examples = readFileSync(new URL(page, root), 'utf8').matchAll(/```(?:js|javascript)\n(.*?)```/gs);
  const [, input] = [...examples].find(([, code]) => code.includes(`from '${specifier}'`));
  const env = { ...process.env, NO_COLOR: '1', FORCE_COLOR: undefined };
  return execFileSync(process.execPath, ['--input-type=module'], { input, cwd: root, env, encoding: 'utf8' });
}
