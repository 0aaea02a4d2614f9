import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Binding } from '../binding.js';
import { PagewiseError } from './errors.js';

function load(): Binding {
  const findBuild: (root: string) => Binding = createRequire(import.meta.url)('node-gyp-build');
  const root = fileURLToPath(new URL('..', import.meta.url));
  try {
    return findBuild(root);
  } catch (cause) {
    const reason = cause instanceof Error ? cause.message.trim().split('\n')[0] : cause;
    throw new Error(
      `pagewise's native addon did not load on ${process.platform}-${process.arch}: ${reason}\n` +
        'To compile it here, install CMake 3.19 and GCC 12 or Clang 19, or later ones, and run:\n' +
        `  node ${JSON.stringify(join(root, 'scripts', 'install.mjs'))} --from-source`,
      { cause },
    );
  }
}

export const addon: Binding = load();
addon.setErrorClass(PagewiseError);
