import { copyFileSync, mkdirSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ModelFile } from '../../lib/onnx/graph/file.js';
import { planModel } from '../../lib/onnx/graph/plan.js';
import { loadModel } from '../../lib/onnx/index.js';
import { explainImportFailure } from '../../lib/onnx/session.js';
import { expectError } from '../support/errors.js';
import { temporaryFolder } from '../support/folders.js';
import { type Editor, edited, FLOAT } from './support/editor.js';
import { fixture, load } from './support/models.js';

const ATTENTION = '"/model/layers.0/attn/GroupQueryAttention" \\(com.microsoft.GroupQueryAttention\\)';
const activation = (editor: Editor) => editor.all('Sigmoid')[0];

const CASES: [what: string, edit: (editor: Editor) => unknown, message: string, model?: string][] = [
  [
    'an unknown attribute',
    (e) => e.set(e.attention, 'novel', 1),
    `${ATTENTION} has the unknown attribute 'novel'`,
  ],
  ['attention that sees ahead', (e) => e.set(e.attention, 'causal', 0), `${ATTENTION} is not causal`],
  [
    'an attention bias',
    (e) => e.attention.input.splice(10, 1, e.input('bias', FLOAT, [1, 1, 'new', 'all'])),
    `${ATTENTION} has the input attention_bias`,
  ],
  [
    'a fused query norm',
    (e) => e.attention.input.push('', '', e.constant([1], [1], FLOAT)),
    `${ATTENTION} has the input q_norm_weight`,
  ],
  ['heads that do not divide', (e) => e.set(e.attention, 'kv_num_heads', 3), `${ATTENTION} is not a layer`],
  [
    'another length',
    (e) => e.all('Sub')[0].input.splice(1, 1, e.constant([2])),
    `${ATTENTION} does not attend over exactly the length`,
  ],
  [
    'a past that two nodes read',
    (e) => e.all('GroupQueryAttention')[1].input.splice(3, 1, e.attention.input[3]),
    'layers.1/attn/GroupQueryAttention.* reads the past of another',
  ],
  [
    'rotary tables that are computed',
    (e) => e.attention.input.splice(7, 1, e.add(e.attention, 'Neg', ['cos_cache'])),
    `${ATTENTION} needs two constant rotary tables`,
  ],
  [
    'another attention operator',
    (e) => Object.assign(e.attention, { opType: 'MultiHeadAttention' }),
    'MultiHeadAttention\\) is attention, but only',
  ],
  [
    'an unknown operator',
    (e) => e.insert(activation(e), 'Novel'),
    '"added Novel" \\(Novel\\) is not an operator',
  ],
  [
    'a softmax over tokens',
    (e) => e.insert(activation(e), 'Softmax', [], { axis: 1 }),
    '"added Softmax".* works across tokens',
  ],
  [
    'a mean over everything',
    (e) => e.insert(activation(e), 'ReduceMean'),
    '"added ReduceMean".* works across',
  ],
  [
    'a running sum',
    (e) => e.insert(activation(e), 'CumSum', [e.constant([1], [])]),
    '"added CumSum".* works across tokens',
  ],
  [
    'a product of tokens with tokens',
    (e) => e.insert(activation(e), 'MatMul', [activation(e).input[0]]),
    '"added MatMul".* works across tokens',
  ],
  [
    'a dense node that reads the mask',
    (e) => e.insert(activation(e), 'Mul', ['attention_mask']),
    '"added Mul".* reads "attention_mask"',
  ],
  [
    'a dense node that reads present keys',
    (e) => e.insert(activation(e), 'Mul', ['present.0.key']),
    '"added Mul".* reads "present.0.key"',
  ],
  [
    'an unknown input',
    (e) => e.insert(activation(e), 'Mul', [e.input('gain', FLOAT, [1])]),
    '"added Mul".* reads "gain"',
  ],
  [
    'a past that grows outside attention',
    (e) => e.insert(activation(e), 'Concat', [e.input('past.9', FLOAT, ['batch', 'past', 32])], { axis: 1 }),
    '"added Concat".* has no fixed size',
  ],
  [
    'a recurrent node without a past',
    (e) => e.all('LinearAttention')[0].input.splice(3, 1, ''),
    'layers.0/linear_attn/LinearAttention.* must have a past input',
    'qwen35',
  ],
  [
    'a window of states',
    (e) => e.set(e.all('CausalConvWithState')[0], 'state_window', 2),
    'CausalConvWithState\\) keeps a window',
    'lfm2',
  ],
];

test.each(CASES)('refuses %s', (_, edit, message, model = 'llama') => {
  const path = edited(model, edit);
  expectError(() => planModel(new ModelFile(path)), 'UNSUPPORTED', new RegExp(message));
});

test.each(['', 'version https://example.invalid/lfs\n'])('refuses a file that holds %j', (text) => {
  const path = join(temporaryFolder(), 'model.onnx');
  writeFileSync(path, text);
  expectError(() => new ModelFile(path), 'UNSUPPORTED', /is not an ONNX file/);
});

test('refuses weights outside the folder', () => {
  const path = edited('llama', (_, folder) => {
    const elsewhere = join(temporaryFolder(), 'weights');
    renameSync(join(folder, 'model.onnx.data'), elsewhere);
    symlinkSync(elsewhere, join(folder, 'model.onnx.data'));
  });
  expectError(() => new ModelFile(path), 'UNSUPPORTED', /weights outside its own folder/);
});

test('loads a folder of links, as in a Hugging Face cache', async () => {
  const snapshot = join(temporaryFolder(), 'a snapshot');
  mkdirSync(snapshot);
  for (const end of ['', '.data']) symlinkSync(fixture('llama') + end, join(snapshot, `model.onnx${end}`));
  const model = await loadModel(snapshot);
  expect(await model.logits([1, 2])).toHaveLength(128);
  await model.close();
});

test.each(['blobs/1a', 'models--our--model/blobs'])(
  'loads from a Hugging Face cache that has the graph in %s, and the weights in blobs/2b',
  async (graphHome) => {
    const cache = temporaryFolder();
    const snapshot = join(cache, 'models--our--model/snapshots/0123/onnx');
    mkdirSync(snapshot, { recursive: true });
    for (const [end, home] of Object.entries({ '': graphHome, '.data': 'blobs/2b' })) {
      mkdirSync(join(cache, home), { recursive: true });
      copyFileSync(fixture('llama') + end, join(cache, home, 'hash'));
      symlinkSync(join(cache, home, 'hash'), join(snapshot, `model.onnx${end}`));
    }
    expect(await (await load(snapshot)).logits([1, 2])).toHaveLength(128);
  },
);

test('a clash with another copy of ONNX Runtime is explained', () => {
  const clash = new Error("libonnxruntime.so.1: version `VERS_1.31.1' not found (required by binding.node)");
  expect(explainImportFailure(clash).message).toContain('"overrides": { "onnxruntime-node"');
  expect(explainImportFailure(new Error('Cannot find package')).message).toContain('npm install');
});

test("loadModel rejects with the worker's error", async () => {
  const novel = edited('llama', (editor) => editor.insert(activation(editor), 'Novel'));
  const failing = edited('qwen35', (editor) =>
    editor.set(editor.all('MRotaryEmbedding')[0], 'mrope_section', [1, 1, 1]),
  );
  const broken = edited('llama', (editor) => editor.insert(activation(editor), 'Add'));
  await Promise.all([
    expect(loadModel(novel)).rejects.toMatchObject({ name: 'PagewiseError', code: 'UNSUPPORTED' }),
    expect(loadModel(broken)).rejects.toThrow(/ONNX Runtime refused it.*added Add/s),
    expect(loadModel(failing)).rejects.toThrow(/one token failed: [\w -]+ MRotaryEmbedding node/),
    expect(loadModel(fixture('absent'))).rejects.toMatchObject({ code: 'ENOENT' }),
    expect(loadModel(fixture('llama'), { maxBytes: -1 })).rejects.toThrow(RangeError),
    expect(loadModel(fixture('llama'), { layers: [] } as object)).rejects.toThrow(/unknown field 'layers'/),
  ]);
});
