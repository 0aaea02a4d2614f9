// Drives forward passes directly, so that the test and not the scheduler decides what is packed with what.
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { KvCache } from '../../lib/index.js';
import { Forward } from '../../lib/onnx/forward.js';
import { Gate } from '../../lib/onnx/gate.js';
import { assemble } from '../../lib/onnx/graph/assemble.js';
import { ModelFile } from '../../lib/onnx/graph/file.js';
import { planModel } from '../../lib/onnx/graph/plan.js';
import { Session } from '../../lib/onnx/session.js';
import { relativeError } from '../support/numbers.js';
import { type Editor, edited, FLOAT, INT64 } from './support/editor.js';
import { F32, fixture, MODELS, prompt } from './support/models.js';
import { roundsActivations, toleranceFor, withoutCloseCalls } from './support/tolerance.js';
import { Uncut } from './support/uncut.js';

const CHUNKS = [1, 7, 19, 2, 33, 1, 5];

async function rig(path: string) {
  const file = new ModelFile(path);
  const plan = planModel(file);
  const cache = new KvCache({ layers: plan.layers, ...F32, threads: 1 });
  const session = await Session.create(assemble(file, plan), file.weightsFolder, 1, new Gate());
  const uncut = await Uncut.load(path);
  onTestFinished(async () => {
    cache.close();
    await Promise.all([session.release(), uncut.close()]);
  });
  const forward = new Forward(plan, session, cache);

  /** Runs the prompts side by side, and calls `check` with the logits at the end of every chunk. */
  async function run(
    prompts: number[][],
    check: (prefix: number[], logits: Float32Array) => Promise<void>,
    options = {},
  ) {
    const open = prompts.map((tokens) => ({ tokens, sequence: cache.open(tokens, options) }));
    for (let turn = 0; open.some(({ sequence, tokens }) => sequence.length < tokens.length); turn++) {
      const rows = open
        .map(({ sequence, tokens }, i) => {
          const chunk = sequence.nextChunk(CHUNKS[(turn + 2 * i) % CHUNKS.length]);
          return {
            sequence,
            tokens: chunk,
            wantsLogits: true,
            prefix: tokens.slice(0, sequence.length + chunk.length),
          };
        })
        .filter(({ tokens }) => tokens.length > 0);
      for (const pass of plan.unpackedBecause ? rows.map((row) => [row]) : [rows]) {
        const logits = await forward.run(pass, () => false);
        for (const row of pass) await check(row.prefix, logits.get(row) as Float32Array);
      }
    }
    for (const { sequence } of open) sequence.close();
    return open.map(({ sequence }) => sequence.reuse);
  }
  return { plan, cache, uncut, run };
}

async function expectParity(path: string) {
  const { plan, cache, uncut, run } = await rig(path);
  const errors: number[] = [];
  const check = async (prefix: number[], logits: Float32Array) => {
    errors.push(relativeError(logits, await uncut.logits(prefix)));
  };
  const first = [prompt(70, 1), prompt(45, 2), prompt(3, 3), prompt(90, 4)];
  await run(first, check);
  const later = [
    [...first[0], ...prompt(20, 5)],
    [...first[1], 9],
    [...first[3].slice(0, 85), ...prompt(30, 6)],
  ];
  const [continued, extended, diverged] = await run(later, check);

  expect([continued.reused, extended.reused]).toEqual([70, 45]);
  expect(diverged.reused).toBeGreaterThanOrEqual(82);
  expect(errors.length).toBeGreaterThan(25);
  expect(Math.max(...errors)).toBeLessThan(toleranceFor(path));
  cache.audit();
  return plan;
}

describe('packed, in uneven chunks and after reuse, logits match the uncut graph', () => {
  test.each(MODELS)('$name', async ({ path }) => {
    const { graph } = new ModelFile(path);
    expect(graph.sources('logits'), 'the inputs that the logits depend on').toEqual(graph.inputs);
    expect((await expectParity(withoutCloseCalls(path))).unpackedBecause).toBeUndefined();
  });

  test.each(MODELS.filter(({ path }) => roundsActivations(path)))('$name, with products in f32', ({ path }) =>
    expectParity(
      edited(path, (editor) => {
        for (const node of editor.all('MatMulNBits')) editor.set(node, 'accuracy_level', 1);
      }),
    ),
  );

  test('gemma4-moe, with an activation that ONNX Runtime has', () =>
    expectParity(
      edited('gemma4-moe', (editor) => {
        const attributes = editor.all('MoE').flatMap(({ attribute }) => attribute);
        for (const found of attributes.filter(({ name }) => name === 'activation_type')) {
          found.s = new TextEncoder().encode('swiglu');
        }
      }),
    ));

  const onAttention = (name: string, value: number) => (editor: Editor) => {
    for (const node of editor.all('GroupQueryAttention')) editor.set(node, name, value);
  };
  const variants: Record<string, (editor: Editor, folder: string) => void> = {
    'interleaved rotation': onAttention('rotary_interleaved', 1),
    'a smooth softmax': onAttention('smooth_softmax', 1),
    'a window of 3': onAttention('local_window_size', 3),
    'the default scale': ({ attention }) => {
      attention.attribute = attention.attribute.filter(({ name }) => name !== 'scale');
    },
    'positions as an input of attention': (editor) => {
      editor.attention.input[9] = editor.input('position_ids', INT64, ['batch', 'tokens']);
    },
    'a head that gathers the last token': (editor) => {
      const head = editor.producer('logits');
      editor.insert(head, 'Gather', [editor.constant([-1], [])], { axis: 1 });
      editor.insert(head, 'Unsqueeze', [editor.constant([1])]);
    },
    num_logits_to_keep: (editor) => {
      const head = editor.producer('logits');
      const count = editor.add(head, 'Unsqueeze', [
        editor.input('num_logits_to_keep', INT64, []),
        editor.constant([0]),
      ]);
      const bounds = [editor.add(head, 'Neg', [count]), editor.constant([2 ** 62]), editor.constant([1])];
      editor.insert(head, 'Slice', bounds);
    },
    'weights inside the file': ({ graph }, folder) => {
      const data = readFileSync(join(folder, 'model.onnx.data'));
      for (const tensor of graph.initializer.filter(({ externalData }) => externalData.length > 0)) {
        const { offset, length } = Object.fromEntries(
          tensor.externalData.map(({ key, value }) => [key, Number(value)]),
        );
        Object.assign(tensor, {
          rawData: data.subarray(offset, offset + length),
          externalData: [],
          dataLocation: 0,
        });
      }
      rmSync(join(folder, 'model.onnx.data'));
    },
  };
  test.each(Object.keys(variants))('llama with %s', (name) => expectParity(edited('llama', variants[name])));

  test('a convolution whose state is spelled out', async () => {
    const path = edited('lfm2', (editor) => {
      const [node] = editor.all('CausalConvWithState');
      const [input, weight, , past] = node.input;
      const joined = editor.add(node, 'Concat', [past, input], { axis: 2 });
      const bounds = [[-2], [2 ** 62], [2]].map((values) => editor.constant(values));
      editor.add(node, 'Conv', [joined, weight], { group: 64 }, [node.output[0]]);
      editor.add(node, 'Slice', [joined, ...bounds], {}, [node.output[1]]);
      editor.remove(node);
    });
    expect((await expectParity(path)).unpackedBecause).toMatch(/past\.0\.conv/);
  });
});

test('sequences are not packed where they would share a quantisation scale', () => {
  const path = edited('llama', (editor) => {
    const [node] = editor.all('Sigmoid');
    editor.add(node, 'DynamicQuantizeLinear', [node.input[0]], {}, ['quantised', 'scale', 'zero']);
    node.input[0] = editor.add(node, 'DequantizeLinear', ['quantised', 'scale', 'zero']);
  });
  expect(planModel(new ModelFile(path)).unpackedBecause).toMatch(/DynamicQuantizeLinear/);
});

describe('rotary frequencies', () => {
  const ropes = (path: string) =>
    planModel(new ModelFile(path)).layers.map((layer) => 'rope' in layer && layer.rope);

  test.each(['llama', 'llama-f16'])('come from the tables of %s', (name) => {
    const [rope] = ropes(fixture(name));
    const exact = Array.from({ length: 8 }, (_, pair) => 10_000 ** (-pair / 8));
    expect(rope).toMatchObject({ layout: 'half' });
    expect(relativeError(rope ? rope.invFreq : [], exact)).toBeLessThan(2e-6);
  });

  test('come from a separate rotation, with its unrotated columns', () => {
    const [, full] = ropes(fixture('gemma4'));
    expect(Array.from(full ? full.invFreq : [], (frequency) => frequency > 0)).toEqual(
      Array.from({ length: 16 }, (_, pair) => pair < 4),
    );
  });

  test('are withheld if the angles are not in proportion to the position', () => {
    const angles = Array.from({ length: 64 * 8 }, (_, i) => Math.sqrt(i >> 3));
    const path = edited('llama', (editor) => {
      editor.attention.input[7] = editor.constant(angles.map(Math.cos), [64, 8], FLOAT);
      editor.attention.input[8] = editor.constant(angles.map(Math.sin), [64, 8], FLOAT);
    });
    expect(ropes(path).map(Boolean)).toEqual([false, true]);
  });
});
