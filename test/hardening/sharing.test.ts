// Memory and threads that the caller shares with pagewise.
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { describe, expect, test } from 'vitest';
import { attention, attentionSync, KvCache } from '../../lib/index.js';
import { inChild } from '../support/child.js';
import { expectSameBits, normals } from '../support/numbers.js';

const layer = { queryHeads: 2, kvHeads: 2, keyDim: 64 };
const TOKENS = 200;
const SIZE = TOKENS * 128;

function begin(options = {}, tokens = TOKENS) {
  const cache = new KvCache({ layers: [layer], ...options });
  const sequence = cache.open([]);
  return { cache, sequence, step: cache.begin([{ sequence, tokens: new Int32Array(tokens) }]) };
}

test.each([0, 128, SIZE / 2, SIZE, 2 * SIZE])(
  'out may overlap the inputs, from element %i',
  async (offset) => {
    const viewsOf = (all) => ({
      ...Object.fromEntries(['q', 'k', 'v'].map((name, i) => [name, all.subarray(i * SIZE, (i + 1) * SIZE)])),
      out: all.subarray(offset, offset + SIZE),
    });
    const fresh = () => viewsOf(normals(3 * SIZE, 1));
    const options = { ...layer, keyType: 'f16', valueType: 'f16' };
    const expected = attentionSync({ ...options, ...fresh(), out: undefined });
    expectSameBits(attentionSync({ ...options, ...fresh() }), expected);
    expectSameBits(await attention({ ...options, ...fresh() }), expected);
    expectSameBits(begin().step.attendSync(0, fresh()), expected);
    expectSameBits(await begin().step.attend(0, fresh()), expected);
  },
);

test('shared inputs that another thread keeps spoiling never put a wrong value into the cache', async () => {
  const x = new Float32Array(new SharedArrayBuffer(4 * 16 * 128)).fill(1);
  const worker = new Worker(
    `const { workerData: x, parentPort } = require('node:worker_threads');
     const bits = new Int32Array(x.buffer);
     parentPort.postMessage(0);
     for (;;) for (const value of [0x7fc00000, 0x3f800000, 0x3f800000, 0x3f800000]) Atomics.store(bits, 1000, value);`,
    { eval: true, workerData: x, execArgv: [] },
  );
  await once(worker, 'message');
  const outcomes = { stored: 0, refused: 0 };
  const { cache, step: unused } = begin({}, 1);
  unused.abort();
  try {
    while (outcomes.stored < 200 || outcomes.refused < 50) {
      using sequence = cache.open([]);
      const step = cache.begin([{ sequence, tokens: new Int32Array(16) }]);
      try {
        step.store(0, { k: x, v: x });
      } catch (error) {
        expect(error.message).toMatch(/^[kv]\[1000\] must be finite/);
        outcomes.refused++;
        continue;
      }
      step.commit();
      outcomes.stored++;
      const { k, v } = sequence.read(0);
      expect([k[1000], v[1000]]).toEqual([1, 1]);
    }
  } finally {
    await worker.terminate();
  }
});

test('an input that a getter shrinks during the call is measured after that', () => {
  const q = new Float32Array(new ArrayBuffer(4 * SIZE, { maxByteLength: 4 * SIZE }));
  const k = normals(SIZE, 1);
  const input = {
    q,
    k,
    v: k,
    get out() {
      q.buffer.resize(16);
      return undefined;
    },
  };
  expect(() => begin().step.attendSync(0, input)).toThrow(/q must have length 25600.*got 4$/);
});

describe("a state's view cannot be carried past its step", () => {
  const escapes = {
    structuredClone: (buffer) => structuredClone(buffer, { transfer: [buffer] }),
    transfer: (buffer) => buffer.transfer(),
    transferToFixedLength: (buffer) => buffer.transferToFixedLength(),
  };

  test.for(Object.keys(escapes))('by %s', (name, { skip }) => {
    skip(name.startsWith('transfer') && !(name in ArrayBuffer.prototype), 'this Node has no such method');
    const { cache, sequence, step } = begin({ layers: [{ stateBytes: 64 }] }, 1);
    const { next } = step.state(0, 0);
    next.fill(7);
    let escaped = next;
    try {
      // Node 20 copies what it may not transfer, and later versions throw.
      escaped = new Uint8Array(escapes[name](next.buffer));
    } catch (error) {
      expect(error.message).toMatch(/transfer/i);
    }
    step.commit();
    escaped[0] = 9;
    expect(next.length).toBe(0);
    expect(cache.begin([{ sequence, tokens: [1] }]).state(0, 0).previous).toEqual(new Uint8Array(64).fill(7));
  });
});

test('several caches, here and in workers, get the bits that each gets alone', async () => {
  const entry = new URL('../../dist/index.js', import.meta.url);
  const run = async ({ KvCache }, keyType, x) => {
    const cache = new KvCache({ layers: [{ queryHeads: 2, kvHeads: 2, keyDim: 64 }], keyType });
    const sequence = cache.open([]);
    let out: Float32Array;
    for (let round = 0; round < 5; round++) {
      const step = cache.begin([{ sequence, tokens: new Int32Array(x.length / 128) }]);
      out = await step.attend(0, { q: x, k: x, v: x });
      step.commit();
    }
    return out;
  };
  const inWorker = async (...workerData) => {
    const code = `const { workerData, parentPort } = require('node:worker_threads');
      import('${entry}').then((api) => (${run})(api, ...workerData)).then((out) => parentPort.postMessage(out));`;
    return (await once(new Worker(code, { eval: true, workerData, execArgv: [] }), 'message'))[0];
  };
  const jobs = ['f16', 'bf16', 'q8_0'].map((keyType, i) => [keyType, normals(SIZE, i)]);
  const together = await Promise.all(
    jobs.map((job) => Promise.all([run({ KvCache }, ...job), inWorker(...job)])),
  );
  for (const [i, job] of jobs.entries()) {
    const alone = await run({ KvCache }, ...job);
    for (const out of together[i]) expectSameBits(out, alone);
  }
});

test('an idle process uses no CPU, and ends by itself with its cache open', async () => {
  const microseconds = await inChild(async ({ KvCache }) => {
    globalThis.cache = new KvCache({ layers: [{ queryHeads: 8, kvHeads: 8, keyDim: 64 }] });
    const x = new Float32Array(300 * 512);
    const step = cache.begin([{ sequence: cache.open([]), tokens: new Int32Array(300) }]);
    await step.attend(0, { q: x, k: x, v: x });
    const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
    await pause(200);
    const before = process.cpuUsage();
    await pause(1000);
    const { user, system } = process.cpuUsage(before);
    return user + system;
  });
  // A thread that spins would take several times this, even on a busy machine.
  expect(microseconds).toBeLessThan(50_000);
});
