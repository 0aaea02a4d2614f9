// The built package. From the sources, the model's process would also hold a TypeScript loader.
import type * as Gguf from '../../lib/gguf/index.js';

/** A variable, so that checking the types needs no build. */
export const PACKAGE: string = 'pagewise/gguf';

export const { loadModel }: typeof Gguf = await import(PACKAGE);
