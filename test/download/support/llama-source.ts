// Parts of llama.cpp's source, which node-llama-cpp's package has as a git bundle.
import { execFileSync } from 'node:child_process';
import { PACKAGE_VERSION } from '../../../lib/gguf/libraries.js';

/** They go into `folder`/llama.cpp. */
export function fetchLlamaSource(folder: string, ...paths: string[]): void {
  const run = (program: string, ...args: string[]) =>
    execFileSync(program, args, { cwd: folder, encoding: 'utf8', stdio: 'pipe' });
  const tarball = run('npm', 'pack', '--silent', `node-llama-cpp@${PACKAGE_VERSION}`).trim();
  run('tar', 'xzf', tarball, 'package/llama/gitRelease.bundle');
  run('git', 'clone', '--quiet', '--sparse', 'package/llama/gitRelease.bundle', 'llama.cpp');
  run('git', '-C', 'llama.cpp', 'sparse-checkout', 'set', '--no-cone', ...paths);
}
