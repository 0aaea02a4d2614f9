// Run in a project that has installed pagewise, with the folder of one of test/fixtures/gguf's models.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { loadModel } from 'pagewise/gguf';

const folder = process.argv[2];
const { ids, logits } = JSON.parse(readFileSync(join(folder, 'ref.json'), 'utf8'));
const model = await loadModel(join(folder, 'model.gguf'));
for (const [length, expected] of Object.entries(logits)) {
  const actual = await model.logits(ids.slice(0, Number(length)));
  const error = Math.hypot(...actual.map((logit, i) => logit - expected[i])) / Math.hypot(...expected);
  // llama.cpp's own error against transformers, on the Llama.
  assert.ok(error < 1e-3, `the error after ${length} tokens is ${error}`);
}
assert.ok(model.stats().reusedTokens > 0);
await model.close();
console.log(`pagewise/gguf works on Node ${process.version}, ${process.platform}-${process.arch}`);
