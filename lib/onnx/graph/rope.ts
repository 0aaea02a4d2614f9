import type { NodeProto } from 'onnx-buf';
import type { Rope } from '../../index.js';
import type { ModelFile } from './file.js';
import { refusal } from './graph.js';

// Tables are computed in f32 and may be stored in f16, which is good to about 0.001 radians in these rows.
const LAST_ROW_READ = 4096;
const TOLERANCE_RADIANS = 0.02;
const TURN = 2 * Math.PI;

/** The size of a node's cosine table, whose sine table is the next input. */
export function tableSize(file: ModelFile, node: NodeProto, input: number) {
  const [cos, sin] = [input, input + 1].map((at) => file.graph.constant(node.input[at])?.dims.map(Number));
  const [positions, pairs] = cos ?? [];
  if (!positions || !pairs || cos?.length !== 2 || String(cos) !== String(sin)) {
    throw refusal(node, `needs two constant rotary tables of one size as inputs ${input} and ${input + 1}`);
  }
  return { positions, pairs };
}

/**
 * Recovers the RoPE frequencies from a node's tables, or returns undefined if their angles are not proportional
 * to the position. It reads positions 1, 2, 4 and so on. Each doubling halves the error, and the estimate so
 * far says how many whole turns the angle has made.
 */
export function ropeOf(
  file: ModelFile,
  node: NodeProto,
  input: number,
  interleaved: number,
): Rope | undefined {
  const { positions, pairs } = tableSize(file, node, input);
  const invFreq = new Float64Array(pairs);
  for (let position = 1; position < positions && position <= LAST_ROW_READ; position *= 2) {
    const cos = file.values(node, input, position * pairs, pairs);
    const sin = file.values(node, input + 1, position * pairs, pairs);
    for (const [pair, estimate] of invFreq.entries()) {
      const difference = Math.atan2(sin[pair] ?? 0, cos[pair] ?? 0) - estimate * position;
      const error = difference - TURN * Math.round(difference / TURN);
      if (position > 1 && !(Math.abs(error) < TOLERANCE_RADIANS)) return undefined;
      invFreq[pair] = estimate + error / position;
    }
  }
  return { invFreq, layout: interleaved ? 'interleaved' : 'half' };
}
