import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import type { Binding } from '../binding.js';
import { PagewiseError } from './errors.js';

function load(): Binding {
  const findBuild: (root: string) => Binding = createRequire(import.meta.url)('node-gyp-build');
  try {
    return findBuild(fileURLToPath(new URL('..', import.meta.url)));
  } catch (cause) {
    throw new Error(
      "pagewise's native addon did not load. If install scripts were turned off, run `npm rebuild pagewise`.",
      { cause },
    );
  }
}

export const addon: Binding = load();
addon.setErrorClass(PagewiseError);
