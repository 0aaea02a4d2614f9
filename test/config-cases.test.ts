import { fileURLToPath } from 'node:url';
import { describe, expect, test } from 'vitest';
import { layersFromConfig } from '../lib/config/index.js';
import { listCases, listDescriptions } from './support/cases.js';

const RECORDING = fileURLToPath(new URL('fixtures/recording', import.meta.url));
const FLOAT32_BYTES = 4;
// Scaled frequencies pass through several float32 roundings in transformers, and one here.
const FREQUENCY_TOLERANCE = 2e-6;

const sinksOf = (layer, heads) => new Float32Array(heads).fill(layer);
const size = (shape) => shape.reduce((product, length) => product * length);

function indexerOf({ scale: _, minGap: __, ...fields }, index) {
  return fields.kind === 'dsa'
    ? fields
    : { ...fields, normGain: sinksOf(index, fields.dim), invFreq: expect.anything() };
}

describe.each(['config', 'configAsPublished'])('layersFromConfig on %s', (spelling) => {
  const cases = listDescriptions('attention');
  // An expanded case has the config of its absorbed twin, which is the form that is returned.
  const absorbed = cases.filter((found) => !found.name.endsWith('_expanded'));

  test.each(absorbed)('gives the layers of $name', ({ description }) => {
    const expected = [];
    for (const { index, scale, sinks, moduleOutputError: _, ...fields } of description.layers) {
      expected[index] = {
        ...fields,
        scale: expect.closeTo(scale, 14),
        ...(sinks && { sinks: sinksOf(index, fields.queryHeads) }),
        ...(fields.indexer && { indexer: indexerOf(fields.indexer, index) }),
        rope: expect.anything(),
      };
    }
    for (const { index, convState, recurrentState } of description.recurrentLayers ?? []) {
      expected[index] = { stateBytes: (size(convState) + size(recurrentState)) * FLOAT32_BYTES };
    }
    const [{ queryHeads, indexer }] = description.layers;
    const weights = (layer, name) => sinksOf(layer, name === 'sinks' ? queryHeads : indexer.dim);
    expect(layersFromConfig(description[spelling], { weights })).toStrictEqual(expected);
  });

  test("needs Qwen4-exp's gains, and gives its n-gram layers more state", () => {
    const config = cases.find(({ name }) => name === 'qwen4_exp').description[spelling];
    expect(() => layersFromConfig(config)).toThrow(/layer 3 needs its learned normGain/);
    const read = (ple_layer_ids) =>
      layersFromConfig(
        { ...(config.text_config ?? config), ple_layer_ids },
        { weights: () => new Float32Array(128) },
      );
    const [plain, withNgrams, , { indexer, rope }] = read([2]);
    expect(withNgrams.stateBytes - plain.stateBytes).toBe(4 * 240 * 9 * FLOAT32_BYTES + 2 * 8);
    expect(indexer.invFreq).toHaveLength(32);
    expect(indexer.invFreq).toEqual(rope.invFreq);
    expect(() => read([4])).toThrow(/ple_layer_ids must be numbers of linear_attention layers/);
  });

  test.each(listCases('rope'))('gives the RoPE of $name', ({ name, description, tensor }) => {
    const weights = (layer) => sinksOf(layer, description.config.num_attention_heads);
    // Every case that mixes layer types describes the last layer's.
    const { rope, keyDim, kvHeads } = layersFromConfig(description[spelling], { weights }).at(-1);
    expect({ keyDim, kvHeads }).toEqual({ keyDim: description.keyDim, kvHeads: description.kvHeads });
    expect(rope.offset).toBe(description.rotaryOffset);
    // That one case is permuted away from the layout that transformers caches.
    expect(rope.layout).toBe(name === 'rope_deepseek_interleaved' ? 'half' : description.layout);

    const recorded = tensor('inv_freq').data;
    expect(rope.invFreq).toHaveLength(description.rotaryDim / 2);
    recorded.forEach((frequency, pair) => {
      expect(Math.abs(rope.invFreq[pair] - frequency)).toBeLessThanOrEqual(FREQUENCY_TOLERANCE * frequency);
    });
  });

  test('gives the layers that were recorded from a pretrained model', () => {
    const [{ description }] = listCases('attention', RECORDING);
    const layers = layersFromConfig(description[spelling]);
    expect(layers).toHaveLength(description.config.num_hidden_layers);
    for (const { index, ...fields } of description.layers) expect(layers[index]).toMatchObject(fields);
  });
});
