// Saves 32,000 tokens of Gemma 4 E2B's layout to a folder, and restores them into a new cache.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { parseArgs } from 'node:util';
import { gemma } from '../examples/models.js';
import { figure, startTable } from '../lib/bench/table.js';
import { KvCache } from '../lib/index.js';
import { DiskStore } from '../lib/store/index.js';
import { text } from './agent-trace.js';
import { storePrompt } from './fill.js';
import { verdict } from './verdict.js';

const [parent = tmpdir()] = parseArgs({ allowPositionals: true }).positionals;
const folder = mkdtempSync(join(parent, 'pagewise-'));
const prompt = text(32_000);
const makeCache = (): KvCache =>
  new KvCache({ layers: gemma.layers, modelId: 'bench', store: new DiskStore(folder) });
const print = startTable(['Call    ', 'Tokens', 'MB    ', 'ms    ', 'MB/s  ', 'Longest stall, ms', 'Target']);

async function time(
  name: string,
  cache: KvCache,
  call: () => Promise<number>,
  leastSpeed?: number,
): Promise<void> {
  const stalls = monitorEventLoopDelay({ resolution: 1 });
  stalls.enable();
  const start = performance.now();
  const tokens = await call();
  const ms = performance.now() - start;
  stalls.disable();
  const { savedBytes = 0, loadedBytes = 0 } = cache.stats().store ?? {};
  const megabytes = (savedBytes + loadedBytes) / 1e6;
  const speed = (1000 * megabytes) / ms;
  const target = leastSpeed === undefined ? '' : verdict(speed >= leastSpeed && tokens === prompt.length);
  print([name, tokens, figure(megabytes), figure(ms), figure(speed), figure(stalls.max / 1e6), target]);
  cache.close();
}

try {
  const first = makeCache();
  const sequence = first.open(prompt);
  storePrompt(first, gemma.layers, sequence);
  sequence.close();
  await time('flush', first, () => first.flush().then(() => sequence.length));
  for (let pass = 0; pass < 3; pass++) {
    const cache = makeCache();
    await time('prefetch', cache, () => cache.prefetch([...prompt, 0]), 500);
  }
} finally {
  rmSync(folder, { recursive: true });
}
