// Run in a project that has installed pagewise. It needs only Node, so it also runs on other platforms and
// under emulators.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { createRequire } from 'node:module';
import { Worker } from 'node:worker_threads';
import { attentionSync, capabilities, KvCache } from 'pagewise';
import { DiskStore } from 'pagewise/store';

const require = createRequire(import.meta.url);
for (const path of Object.keys(require('pagewise/package.json').exports)) {
  if (path.endsWith('.json')) continue;
  const name = `pagewise${path.slice(1)}`;
  const required = require(name);
  const imported = Object.entries(await import(name));
  assert.ok(imported.length > 0, name);
  for (const [key, value] of imported) assert.equal(required[key], value, `${key} of ${name}`);
}

const [TOKENS, HEADS, DIM] = [300, 3, 64];
const layer = { queryHeads: HEADS, kvHeads: 1, keyDim: DIM };
const [q, k, v] = [HEADS, 1, 1].map((heads) =>
  new Float32Array(TOKENS * heads * DIM).map(() => 4 * Math.random() - 2),
);
const row = (tensor, index) => [...tensor.subarray(index * DIM, (index + 1) * DIM)];
const sum = (values) => values.reduce((a, b) => a + b);
const prompt = Array.from({ length: TOKENS }, (_, i) => i);

// Of the last token's last head, against the definition.
function errorOf(out, stored) {
  const query = row(q, TOKENS * HEADS - 1);
  const weights = prompt.map((key) =>
    Math.exp(sum(row(stored.k, key).map((x, i) => x * query[i])) / Math.sqrt(DIM)),
  );
  const expected = query.map(
    (_, i) => sum(weights.map((weight, key) => weight * stored.v[key * DIM + i])) / sum(weights),
  );
  return Math.hypot(...out.subarray(-DIM).map((x, i) => x - expected[i])) / Math.hypot(...expected);
}

async function serve(cache) {
  await cache.prefetch(prompt);
  const sequence = cache.open(prompt);
  const rest = (tensor) => tensor.subarray((tensor.length / TOKENS) * sequence.length);
  const step = cache.begin([{ sequence, tokens: prompt.slice(sequence.length) }]);
  const out = await step.attend(0, { q: rest(q), k: rest(k), v: rest(v) });
  step.commit();
  const stored = sequence.read(0);
  sequence.close();
  await cache.flush();
  cache.close();
  return { out, stored, reused: sequence.reuse.reused };
}

const { isas } = capabilities();
for (const isa of isas) {
  for (const type of ['f32', 'f16', 'bf16', 'q8_0', 'q5_1', 'q5_0', 'q4_1', 'q4_0', 'i16', 'i8']) {
    const store = new DiskStore(mkdtempSync('store-'), { maxBytes: 2 ** 24 });
    const options = { layers: [layer], keyType: type, valueType: type, isa, store, modelId: 'smoke' };
    const cold = await serve(new KvCache(options));
    const hit = await serve(new KvCache(options));
    // Some instruction sets round queries to 8 bits.
    assert.ok(errorOf(cold.out, cold.stored) < (type[0] === 'f' ? 1e-5 : 0.03), `${isa} ${type}`);
    assert.equal(hit.reused, TOKENS - 1);
    assert.deepEqual(hit.out, cold.out.subarray(-HEADS * DIM));
  }
}

// C++ exceptions, on this thread and on the pool's.
assert.throws(() => attentionSync({ ...layer, q: q.map(() => 3e38), k, v }), /overflows/);
assert.throws(() => new KvCache({ layers: [{ ...layer, keyDim: 40 }], keyType: 'q8_0' }), {
  code: 'UNSUPPORTED',
});
const worker = new Worker("require('pagewise').attention(require('node:worker_threads').workerData)", {
  eval: true,
  workerData: { ...layer, q, k, v },
});
assert.deepEqual(await once(worker, 'exit'), [0]);
console.log(
  `pagewise works on Node ${process.version}, ${process.platform}-${process.arch}: ${isas.join(', ')}`,
);
