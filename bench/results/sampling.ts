// Records the times of bench/sampling.ts, with a column for each kind of logits.
import { measureSampling } from '../sampling.js';
import { startRecording } from './recorder.js';
import type { Column } from './table.js';

const rows = measureSampling();
const kinds = [...new Set(rows.map(({ logits }) => logits))];
const print = startRecording('sampling', [
  'Setting'.padEnd(26),
  ...kinds.map((kind): Column => [kind, '{2}']),
]);
for (const name of new Set(rows.map(({ setting }) => setting)))
  print([name, ...rows.filter(({ setting }) => setting === name).map(({ ms }) => ms)]);
