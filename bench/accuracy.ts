// The error of each KV type on a recorded model. scripts/record.py makes the recording.
import { existsSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { nameOf, typesOf } from '../lib/bench/workloads.js';
import { KV_TYPES } from '../lib/layer-types.js';
import { listCases } from '../test/support/cases.js';
import { replay } from '../test/support/replay.js';
import { startRecording } from './results/recorder.js';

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
const summary = (errors: number[]): number[] => [
  errors.reduce((a, b) => a + b) / errors.length,
  Math.max(...errors),
];
const ERRORS = ['Mean  ', 'Worst ', 'Mean with hadamard', 'Worst with hadamard'];

for (const [index, recording] of recordings.entries()) {
  console.log(`${recording.description.source}: relative L2 error of each layer's output\n`);
  const columns = ERRORS.map((title): [string, string] => [title, '{e}']);
  const print = startRecording(
    `kv-error-${index + 1}`,
    ['KV       ', ...columns],
    `${recording.description.source}.`,
  );
  for (const types of pairs) {
    const errors = (hadamard: boolean): number[] => summary(replay(recording, { ...types, hadamard }, [512]));
    print([nameOf(types), ...errors(false), ...(/^(q|i16)/.test(types.keyType) ? errors(true) : [])]);
  }
}
