import type { NativeIndexer } from '../binding.js';
import * as check from './checks.js';

const DSA_FIELDS = ['kind', 'heads', 'dim', 'topK'] as const;
const QSA_FIELDS = [
  'kind',
  'heads',
  'dim',
  'blockSize',
  'topBlocks',
  'normGain',
  'normEpsilon',
  'invFreq',
] as const;

export function toIndexer(name: string, value: unknown): NativeIndexer {
  const given = check.fields(name, value, [...QSA_FIELDS, 'topK']);
  const kind = check.oneOf(`${name}.kind`, given.kind, ['dsa', 'qsa']);
  check.fields(name, value, kind === 'dsa' ? DSA_FIELDS : QSA_FIELDS);
  const shape = {
    kind,
    heads: check.integer(`${name}.heads`, given.heads, 1),
    dim: check.integer(`${name}.dim`, given.dim, 1),
  };
  if (kind === 'dsa') {
    const kept = check.integer(`${name}.topK`, given.topK, 1);
    return {
      ...shape,
      kept,
      blockSize: 1,
      normGain: new Float32Array(0),
      normEpsilon: 0,
      invFreq: new Float64Array(0),
    };
  }
  const normEpsilon = check.finite(`${name}.normEpsilon`, given.normEpsilon);
  if (normEpsilon < 0) throw check.wrongValue(`${name}.normEpsilon`, 'at least 0', normEpsilon);
  return {
    ...shape,
    kept: check.integer(`${name}.topBlocks`, given.topBlocks, 1),
    blockSize: check.integer(`${name}.blockSize`, given.blockSize, 1),
    normGain: Float32Array.from(
      check.finiteValues(`${name}.normGain`, check.floats(`${name}.normGain`, given.normGain)),
    ),
    normEpsilon,
    invFreq: Float64Array.from(check.finiteValues(`${name}.invFreq`, given.invFreq)),
  };
}
