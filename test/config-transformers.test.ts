// scripts/check-configs.py records the fixture from the modules that transformers builds.
import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { layersFromConfig } from '../lib/config/index.js';
import { FAMILIES, WRAPPERS } from '../lib/config/model-types.js';
import { estimateBytes } from '../lib/index.js';

// Scaled frequencies pass through several float32 roundings in transformers, and the fixture has 7 digits.
const FREQUENCY_TOLERANCE = 3e-6;

const unpack = (_key, value) =>
  value?.distinct ? [...value.order].map((digit) => value.distinct[digit]) : value;

const models = readFileSync(new URL('fixtures/configs.jsonl', import.meta.url), 'utf8')
  .trimEnd()
  .split('\n')
  .map((line) => JSON.parse(line, unpack));

const read = (config, recorded) =>
  layersFromConfig(config, { weights: (layer) => new Float32Array(recorded[layer].sinks) });

/** A layer in the fixture's form, with the recorded value in place of each number that is close to it. */
function asRecorded({ rope, sinks, ...layer }, recorded) {
  const near = (value, target, tolerance) =>
    Math.abs(value - target) <= tolerance * target ? target : value;
  const samples = Object.entries(recorded?.rope?.invFreq ?? {});
  return {
    ...layer,
    ...('scale' in layer && { scale: near(layer.scale, recorded?.scale, 1e-14) }),
    ...(sinks && { sinks: sinks.length }),
    ...(rope && {
      rope: {
        ...rope,
        pairs: rope.invFreq.length,
        invFreq: Object.fromEntries(
          samples.map(([pair, frequency]) => [
            pair,
            near(rope.invFreq[pair], frequency, FREQUENCY_TOLERANCE),
          ]),
        ),
      },
    }),
  };
}

describe.each(models)('$name', ({ config, saved, layers }) => {
  test.each([
    ['as written', config],
    ['as transformers saves it', saved],
  ])('has the layers that transformers builds, %s', (_spelling, values) => {
    expect(read(values, layers).map((layer, index) => asRecorded(layer, layers[index]))).toEqual(layers);
  });
});

test('a cache accepts the layers of every model', () => {
  for (const { name, config, layers } of models) {
    expect(() => estimateBytes({ layers: read(config, layers) }, 100), name).not.toThrow();
  }
});

test('every model type is recorded', () => {
  const typesOf = (config) => [config.model_type, config.text_config?.model_type];
  const recorded = new Set(models.flatMap(({ config, saved }) => [...typesOf(config), ...typesOf(saved)]));
  const missing = [...FAMILIES.keys(), ...WRAPPERS.keys()].filter((type) => !recorded.has(type));
  // config-cases.test.ts checks these against a recorded forward pass, which has the indexer's learned gain.
  expect(missing).toEqual(['qwen4_exp_text', 'qwen4_exp']);
});
