import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import { promisify } from 'node:util';
import { Worker } from 'node:worker_threads';
import { describe, expect, test, vi } from 'vitest';
import { attention, attentionSync, KvCache } from '../lib/index.js';
import { expectError } from './support/errors.js';
import { expectSameBits, normals, randomTokens } from './support/numbers.js';

const layer = { queryHeads: 8, kvHeads: 2, keyDim: 64, keyType: 'f16', valueType: 'f16' } as const;
const TOKENS = 600;
const fixed = { q: normals(TOKENS * 512, 1), k: normals(TOKENS * 128, 2), v: normals(TOKENS * 128, 3) };
const expected = attentionSync({ ...layer, ...fixed });

function begin(layers = [layer], cache = new KvCache({ layers })) {
  const sequence = cache.open([]);
  return { cache, sequence, step: cache.begin([{ sequence, tokens: randomTokens(TOKENS, 1) }]) };
}

const transfer = (array: ArrayBufferView) => structuredClone(array.buffer, { transfer: [array.buffer] });

describe('asynchronous calls', () => {
  test('calls of one step run in order, and steps run side by side', async () => {
    const layers = [layer, { ...layer, sharesKvWith: 0 }, layer];
    const first = begin(layers);
    const steps = [first.step, begin(layers, first.cache).step];
    const pending = steps.flatMap((step) => [step.attend(0, fixed), step.attend(1, { q: fixed.q })]);
    for (const step of steps) {
      expectSameBits(step.attendSync(2, fixed), expected);
      expectError(() => step.commit(), 'BUSY', /pending/);
    }
    for (const out of await Promise.all(pending)) expectSameBits(out, expected);
    for (const step of steps) step.commit();
    first.cache.audit();
  });

  test.each([
    ['overwritten', (array) => array.fill(Number.NaN)],
    ['transferred', transfer],
    ['shrunk', (array) => array.buffer.resize(0)],
  ])('inputs may be %s as soon as the call returns', async (_, spoil) => {
    for (const call of [
      (input) => begin().step.attend(0, input),
      (input) => attention({ ...layer, ...input }),
    ]) {
      const copy = (array: Float32Array) => {
        const resizable = new Float32Array(
          new ArrayBuffer(array.byteLength, { maxByteLength: array.byteLength }),
        );
        resizable.set(array);
        return resizable;
      };
      const input = { q: copy(fixed.q), k: copy(fixed.k), v: copy(fixed.v) };
      const pending = call(input);
      Object.values(input).forEach(spoil);
      expectSameBits(await pending, expected);
    }
  });

  test('out may be shared memory, and one that is transferred meanwhile is an error', async () => {
    const shared = new Float32Array(new SharedArrayBuffer(expected.byteLength));
    expect(await begin().step.attend(0, { ...fixed, out: shared })).toBe(shared);
    expectSameBits(shared, expected);

    const out = new Float32Array(expected.length);
    const pending = begin().step.attend(0, { ...fixed, out });
    transfer(out);
    await expect(pending).rejects.toThrow(/out must keep its length/);
  });

  test('a call that fails can be made again', async () => {
    const { step } = begin();
    await expect(step.attend(0, { ...fixed, q: fixed.q.map(() => 3e38) })).rejects.toThrow(/overflows/);
    expectError(() => step.commit(), 'INCOMPLETE_STEP');
    expectSameBits(await step.attend(0, fixed), expected);
  });

  test.each([
    ['abort', ({ step }) => step.abort()],
    ["the sequence's close", ({ sequence }) => sequence.close()],
    ["the cache's close", ({ cache }) => cache.close()],
  ])('%s rejects running and queued calls', async (_, stop) => {
    const objects = begin([layer, layer]);
    const pending = [0, 1].map((index) => objects.step.attend(index, fixed));
    stop(objects);
    for (const { reason } of await Promise.allSettled(pending))
      expect(reason).toHaveProperty('code', 'ABORTED');
    expect(objects.sequence.length).toBe(0);
  });
});

test('closing twice is harmless, and later use says what is closed', () => {
  const { cache, sequence, step } = begin();
  for (const object of [step, step, sequence, sequence]) object[Symbol.dispose]();
  expectError(() => step.attendSync(0, fixed), 'CLOSED', /the step has been aborted/);
  expectError(() => step.commit(), 'CLOSED');
  expectError(() => sequence.nextChunk(1), 'CLOSED', /the sequence is closed/);
  expectError(() => cache.begin([{ sequence, tokens: [1] }]), 'CLOSED');
  const other = cache.open([]);
  for (const object of [cache, cache]) object[Symbol.dispose]();
  for (const use of [() => cache.open([]), () => cache.stats(), () => cache.clear(), () => other.fork()]) {
    expectError(use, 'CLOSED', /the cache is closed/);
  }
});

describe('recurrent state', () => {
  const layers = [{ stateBytes: 5 }, { stateBytes: 100 }];

  test('starts as zeros, is swapped by commit, and is rolled back by abort', () => {
    const cache = new KvCache({ layers });
    const sequence = cache.open([]);
    const seen = [1, 2, 3].map((value) => {
      const step = cache.begin([{ sequence, tokens: [value] }]);
      const states = [step.state(0, 0), step.state(1, 0)];
      const before = states.map(({ previous }) => [previous.length, ...new Set(previous)]);
      for (const [index, { next }] of states.entries()) next.fill(10 * value + index);
      value === 2 ? step.abort() : step.commit();
      return before;
    });
    expect(seen).toEqual([
      [
        [5, 0],
        [100, 0],
      ],
      [
        [5, 10],
        [100, 11],
      ],
      [
        [5, 10],
        [100, 11],
      ],
    ]);
  });

  test.each([
    ['commit', ({ step }) => step.commit()],
    ['abort', ({ step }) => step.abort()],
    ["the cache's close", ({ cache }) => cache.close()],
  ])('is detached by %s', (_, end) => {
    const objects = begin(layers);
    const views = [0, 1].flatMap((index) => Object.values(objects.step.state(index, 0)));
    end(objects);
    expect(views.map((view) => view.length)).toEqual([0, 0, 0, 0]);
  });
});

describe('garbage collection', () => {
  const collect = async () => {
    globalThis.gc();
    await setImmediate();
  };

  test('releases forgotten steps and sequences, but not pins', async () => {
    const cache = new KvCache({ layers: [layer, { stateBytes: 64 }] });
    const view = begin([], cache).step.state(1, 0).next;
    cache.pin([]);
    expect(cache.stats().liveBytes).toBeGreaterThan(0);
    await vi.waitFor(async () => {
      await collect();
      expect(cache.stats()).toMatchObject({ liveBytes: 0, sequences: 1 });
    }, 20_000);
    expect(view.length).toBe(0);
    cache.audit();
  });

  test('spares what a running call needs', async () => {
    const pending = begin().step.attend(0, fixed);
    await collect();
    expectSameBits(await pending, expected);
  });
});

describe('threads and exit', () => {
  // Starts calls for ever, and says when the first is under way.
  const busy = (then: string) => `
    import('${new URL('../dist/index.js', import.meta.url)}').then(async ({ KvCache, attention }) => {
      const layer = { queryHeads: 8, kvHeads: 8, keyDim: 64 };
      const x = new Float32Array(1000 * 512).fill(0.1);
      const cache = new KvCache({ layers: [layer, { stateBytes: 64 }] });
      for (let round = 0; ; round++) {
        const sequence = cache.open([]);
        const step = cache.begin([{ sequence, tokens: new Int32Array(1000) }]);
        step.state(1, 0);
        const calls = [step.attend(0, { q: x, k: x, v: x }), attention({ ...layer, q: x, k: x, v: x })];
        ${then};
        await Promise.all(calls);
        sequence.close();
      }
    });`;
  const node = (code: string) => promisify(execFile)(process.execPath, ['-e', code]);

  test('a worker can be terminated in the middle of a call', async () => {
    for (const round of [0, 0, 2]) {
      const worker = new Worker(
        busy(`if (round === ${round}) require('node:worker_threads').parentPort.postMessage(0)`),
        { eval: true, execArgv: [] },
      );
      await once(worker, 'message');
      expect(await worker.terminate()).toBe(1);
    }
    expectSameBits(await attention({ ...layer, ...fixed }), expected);
  });

  test('the process can exit with work pending', async () => {
    await expect(node(busy('process.exit(7)'))).rejects.toMatchObject({ code: 7, stderr: '' });
  });

  test('the process waits for pending work, and then ends by itself', async () => {
    const { stdout } = await node(busy('calls[0].then((out) => console.log(String(out.length))); break'));
    expect(stdout).toBe('512000\n');
  });
});
