// The error of each KV type on a recorded model. scripts/record.py makes the recording.
import { existsSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { startTable } from '../lib/bench/table.js';
import { nameOf, typesOf } from '../lib/bench/workloads.js';
import { KV_TYPES } from '../lib/layer-types.js';
import { listCases } from '../test/support/cases.js';
import { replay } from '../test/support/replay.js';

const [folder = 'recordings'] = parseArgs({ allowPositionals: true }).positionals;
const recordings = existsSync(folder) ? listCases('attention', folder) : [];
if (recordings.length === 0) throw new Error(`${folder} has no recording; run scripts/record.py first`);

const pairs = [
  ...KV_TYPES.map((type) => typesOf(type)),
  typesOf('i16', 'i8'),
  typesOf('q8_0', 'q5_1'),
  typesOf('q8_0', 'q4_0'),
  typesOf('q4_0', 'q8_0'),
];
const summary = (errors: number[]): string[] =>
  [errors.reduce((a, b) => a + b) / errors.length, Math.max(...errors)].map((error) =>
    error.toExponential(1),
  );

for (const recording of recordings) {
  console.log(`${recording.description.source}: relative L2 error of each layer's output\n`);
  const print = startTable(['KV       ', 'Mean  ', 'Worst ', 'Mean with hadamard', 'Worst with hadamard']);
  for (const types of pairs) {
    const errors = (hadamard: boolean): string[] => summary(replay(recording, { ...types, hadamard }, [512]));
    print([nameOf(types), ...errors(false), ...(/^(q|i16)/.test(types.keyType) ? errors(true) : [])]);
  }
}
