// The peak rate for a workload: what it would reach if the cores ran nothing but its multiply-add instructions.
import { addon } from '../addon.js';
import type { KvType } from '../layer-types.js';
import type { Types, Workload } from './workloads.js';

interface Cores {
  isa: string;
  threads: number;
}

const measured = new Map<string, number>();

/** In GFLOP/s, where an integer multiplication or addition also counts as one. */
export function instructionPeak({ isa, threads }: Cores, product: 'keys' | 'values', type: KvType): number {
  const key = [isa, threads, product, type].join();
  const peak = measured.get(key) ?? addon.measurePeak(isa, threads, product, type) / 1e9;
  measured.set(key, peak);
  return peak;
}

/** In GFLOP/s. Q·K and P·V may use different instructions, and a sparse layer multiplies in f32. */
export function kernelPeak(cores: Cores, { layer, selected }: Workload, types: Types): number {
  if (selected) return instructionPeak(cores, 'keys', 'f32');
  const keys = layer.keyDim / instructionPeak(cores, 'keys', types.keyType);
  const values = layer.valueDim / instructionPeak(cores, 'values', types.valueType);
  return (layer.keyDim + layer.valueDim) / (keys + values);
}
