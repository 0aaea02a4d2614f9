// Saves 32,000 tokens of Gemma 4 E2B's layout to a folder, then a short turn, and restores them into a new cache.
// With `--files N` the folder has N other records first.
import { randomBytes } from 'node:crypto';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { parseArgs } from 'node:util';
import { gemma } from '../examples/models.js';
import * as check from '../lib/checks.js';
import { KvCache } from '../lib/index.js';
import { DiskStore } from '../lib/store/index.js';
import { text } from './agent-trace.js';
import { storePrompt } from './fill.js';
import { startRecording } from './results/recorder.js';
import { verdict } from './verdict.js';

const { positionals, values } = parseArgs({
  allowPositionals: true,
  options: { files: { type: 'string', default: '0' } },
});
const files = check.integer('--files', Number(values.files), 0);
const [parent = tmpdir()] = positionals;
const folder = mkdtempSync(join(parent, 'pagewise-'));
const prompt = text(32_000);
const makeCache = (): KvCache =>
  new KvCache({ layers: gemma.layers, modelId: 'bench', store: new DiskStore(folder) });
const print = startRecording('store', [
  'Call    ',
  ['Tokens', '{,}'],
  'MB    ',
  'ms    ',
  'MB/s  ',
  'Longest stall, ms',
  'Target',
]);

/** They are empty, to spare the disk. Listing them costs the same. */
function addRecords(count: number): void {
  for (let i = 0; i < count; i++) {
    const key = randomBytes(32).toString('hex');
    const shard = join(folder, key.slice(0, 2));
    mkdirSync(shard, { recursive: true });
    writeFileSync(join(shard, `${key}.pwk`), '');
  }
}

function movedBytes(cache: KvCache): number {
  const { savedBytes = 0, loadedBytes = 0 } = cache.stats().store ?? {};
  return savedBytes + loadedBytes;
}

async function time(
  name: string,
  cache: KvCache,
  call: () => Promise<number>,
  leastSpeed?: number,
): Promise<void> {
  const stalls = monitorEventLoopDelay({ resolution: 1 });
  stalls.enable();
  const before = movedBytes(cache);
  const start = performance.now();
  const tokens = await call();
  const ms = performance.now() - start;
  stalls.disable();
  const megabytes = (movedBytes(cache) - before) / 1e6;
  const speed = (1000 * megabytes) / ms;
  const target = leastSpeed === undefined ? '' : verdict(speed >= leastSpeed && tokens === prompt.length);
  print([name, tokens, megabytes, ms, speed, stalls.max / 1e6, target]);
}

try {
  addRecords(files);
  const first = makeCache();
  for (const [name, tokens] of [
    ['flush', prompt],
    ['turn', [...prompt, ...text(10)]],
  ] as const) {
    const sequence = first.open(tokens);
    const added = tokens.length - sequence.length;
    storePrompt(first, gemma.layers, sequence);
    sequence.close();
    await time(name, first, () => first.flush({ strict: true }).then(() => added));
  }
  first.close();
  for (let pass = 0; pass < 3; pass++) {
    const cache = makeCache();
    await time('prefetch', cache, () => cache.prefetch([...prompt, 0]), 500);
    cache.close();
  }
} finally {
  rmSync(folder, { recursive: true });
}
