// An engine whose next token is the last one plus 1, and which blocks its thread as a native pass does.
import { existsSync, writeFileSync, writeSync } from 'node:fs';
import type { ForwardRow } from '../../../lib/model/engine.js';
import { runWorker } from '../../../lib/model/worker-main.js';
import { ABORT, DIM, HANG, THROW, VOCAB_SIZE } from './script.js';

function abort(words: string): never {
  writeSync(2, `${'chatter\n'.repeat(1000)}${words}\n`);
  process.kill(process.pid, 'SIGABRT');
  return hang();
}

function hang(): never {
  for (;;) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}

function misbehave({ tokens }: ForwardRow): void {
  if (tokens.includes(ABORT)) abort('assertion failed in a pass');
  if (tokens.includes(HANG)) {
    // The process's name tells a test that the pass has begun.
    writeFileSync(`/proc/${process.pid}/comm`, 'hanging');
    hang();
  }
  if (tokens.includes(THROW)) {
    setImmediate(() => {
      throw new Error('nobody catches this');
    });
  }
}

runWorker(async ({ path }, makeCache, watch) => {
  // A path that is no file only names the state's format.
  const isFile = existsSync(path);
  await watch(isFile ? [path] : []);
  if (path === 'aborts') abort('assertion failed at load');
  const cache = makeCache({
    layers: [{ queryHeads: 1, kvHeads: 1, keyDim: DIM }],
    contextLength: 2 ** 24,
    stateFormat: isFile ? undefined : path,
  });
  return {
    cache,
    vocabSize: VOCAB_SIZE,
    contextLength: 2 ** 24,
    stepTokens: 4096,
    maxSequences: 64,
    unpackedBecause: undefined,
    inexactBecause: undefined,
    tokenizer: { entry: new URL('tokenizer.ts', import.meta.url), data: undefined },
    async run(rows) {
      rows.forEach(misbehave);
      const step = cache.begin(rows.map(({ sequence, tokens }) => ({ sequence, tokens })));
      const values = new Float32Array(DIM * rows.reduce((sum, { tokens }) => sum + tokens.length, 0));
      step.store(0, { k: values, v: values });
      step.commit();
      const logitsOf = ({ tokens }: ForwardRow) =>
        new Float32Array(VOCAB_SIZE).with((tokens.at(-1) + 1) % 256, 1);
      return new Map(rows.filter(({ wantsLogits }) => wantsLogits).map((row) => [row, logitsOf(row)]));
    },
    close() {},
  };
});
