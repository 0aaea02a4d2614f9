// Sparse attention on a long context: its working memory, and that its time follows the selection.
import { writeFileSync } from 'node:fs';
import { race } from '../lib/bench/measure.js';
import { normals, randomSelection } from '../lib/bench/random.js';
import { Trial } from '../lib/bench/trial.js';
import { SPARSE_DECODE, typesOf } from '../lib/bench/workloads.js';
import { type AttendInput, type AttentionLayer, KvCache } from '../lib/index.js';
import { peakBytesOf } from './peak-memory.js';
import { startRecording } from './results/recorder.js';
import { verdict } from './verdict.js';

const CONTEXT = 262_144;
const CHUNK = 8192;
const types = typesOf('q8_0', 'q5_1');
const { layer: sparse, selected = { keys: 0, run: 1 } } = SPARSE_DECODE;
const { queryHeads, kvHeads, keyDim } = sparse;
const indexer = {
  kind: 'qsa',
  heads: 4,
  dim: 128,
  blockSize: 4,
  topBlocks: 512,
  normGain: new Float32Array(128).fill(1),
  normEpsilon: 1e-6,
  invFreq: Array.from({ length: 32 }, (_, i) => 1e7 ** (-i / 32)),
} as const;

/** How far the process's resident memory rises during a call, as Linux counts it. */
function peakGrowth(call: () => void): number {
  const peak = (): number => peakBytesOf(process.pid) ?? Number.NaN;
  writeFileSync('/proc/self/clear_refs', '5');
  const before = peak();
  call();
  return peak() - before;
}

function chunk(name: string, layer: AttentionLayer): (string | number)[] {
  const cache = new KvCache({ layers: [layer], ...types });
  const sequence = cache.open([]);
  const tokens = new Int32Array(CHUNK);
  const stored = () => ({
    k: normals(CHUNK * kvHeads * keyDim),
    v: normals(CHUNK * kvHeads * keyDim),
    index: layer.indexer && { k: normals(CHUNK * indexer.dim) },
  });
  while (sequence.length < CONTEXT) {
    const step = cache.begin([{ sequence, tokens }]);
    step.store(0, stored());
    // The last chunk is only written, so that its pages are in memory before the measurement.
    if (sequence.length + CHUNK === CONTEXT) {
      step.abort();
      break;
    }
    step.commit();
  }
  const { index, ...kv } = stored();
  const input: AttendInput = {
    q: normals(CHUNK * queryHeads * keyDim),
    ...kv,
    index: index && { ...index, q: normals(CHUNK * indexer.heads * indexer.dim) },
    selected: layer.sparse ? randomSelection(CHUNK, sequence.length, selected) : undefined,
    out: new Float32Array(CHUNK * queryHeads * keyDim).fill(1),
  };
  const step = cache.begin([{ sequence, tokens }]);
  const start = performance.now();
  const mebibytes = peakGrowth(() => step.attendSync(0, input)) / 2 ** 20;
  const seconds = (performance.now() - start) / 1000;
  cache.close();
  return [name, seconds, mebibytes, verdict(mebibytes < 64)];
}

console.log(`A chunk of ${CHUNK} tokens that ends a context of ${CONTEXT}, K in q8_0 and V in q5_1\n`);
const printChunk = startRecording('sparse-chunk', [
  'Selection',
  'Seconds',
  ['Working memory, MiB', '{1}'],
  'Target',
]);
printChunk(chunk('given', sparse));
printChunk(chunk('qsa', { ...sparse, sparse: false, indexer }));

console.log('\nA decode on 2048 given positions\n');
const trials = [32_768, CONTEXT].map(
  (context) => new Trial({ ...SPARSE_DECODE, past: context - 1 }, types, {}),
);
const [short = 0, long = 0] = (await race(trials, 8)).map(({ minimum }) => minimum);
startRecording('sparse-decode', ['At 32,768, ms', 'At 262,144, ms', 'Ratio', 'Target'])([
  short,
  long,
  long / short,
  verdict(long <= 1.5 * short),
]);
