// Starts a module of this package by its file, which is TypeScript in a checkout that runs from source.
import { extname } from 'node:path';
import { Worker, type WorkerOptions } from 'node:worker_threads';

/** V8 would grow each thread's space for new objects to 48 MiB, over thousands of requests. */
const YOUNG_MIB = 12;

/** `name` has no extension, and `base` is the caller's `import.meta.url`. */
export function entryOf(name: string, base: string): URL {
  return new URL(name + extname(base), base);
}

/** Node's flags for a process that runs `entry`. Some of the parent's, such as --input-type, would stop it. */
export function flagsFor(entry: URL): string[] {
  return entry.pathname.endsWith('.ts') ? ['--import', import.meta.resolve('tsx')] : [];
}

export function newWorker(entry: URL, given: WorkerOptions = {}): Worker {
  const options = {
    ...given,
    execArgv: [],
    resourceLimits: { maxYoungGenerationSizeMb: YOUNG_MIB, ...given.resourceLimits },
  };
  if (!entry.pathname.endsWith('.ts')) return new Worker(entry, options);
  // A worker does not inherit its parent's TypeScript loader.
  const loader = JSON.stringify(import.meta.resolve('tsx/esm/api'));
  const script = `import(${loader}).then(({ register }) => (register(), import(${JSON.stringify(entry.href)})))`;
  return new Worker(script, { ...options, eval: true });
}
