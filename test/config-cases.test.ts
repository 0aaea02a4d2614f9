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
const isSparse = ({ description }) => description.layers.some((layer) => layer.indexer);

describe.each(['config', 'configAsPublished'])('layersFromConfig on %s', (spelling) => {
  const cases = listDescriptions('attention');
  // An expanded case has the config of its absorbed twin, which is the form that is returned.
  const dense = cases.filter((found) => !isSparse(found) && !found.name.endsWith('_expanded'));

  test.each(dense)('gives the layers of $name', ({ description }) => {
    const expected = [];
    for (const { index, scale, sinks, moduleOutputError: _, ...fields } of description.layers) {
      expected[index] = {
        ...fields,
        scale: expect.closeTo(scale, 14),
        ...(sinks && { sinks: sinksOf(index, fields.queryHeads) }),
        rope: expect.anything(),
      };
    }
    for (const { index, convState, recurrentState } of description.recurrentLayers ?? []) {
      expected[index] = { stateBytes: (size(convState) + size(recurrentState)) * FLOAT32_BYTES };
    }
    const weights = (layer) => sinksOf(layer, description.layers[0].queryHeads);
    expect(layersFromConfig(description[spelling], { weights })).toStrictEqual(expected);
  });

  test.each(cases.filter(isSparse))('refuses $name', ({ description }) => {
    const config = description[spelling];
    expect(() => layersFromConfig(config)).toThrow(
      expect.objectContaining({
        code: 'UNSUPPORTED',
        message: expect.stringContaining(`'${config.model_type}', whose sparse attention`),
      }),
    );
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
