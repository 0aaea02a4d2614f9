// 200 requests from 16 clients, a quarter of them aborted, on a cache too small for all.
// Usage: tsx bench/onnx/stress.ts --onnx FILE [--cache-mib N]
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { loadModel } from '../../lib/onnx/index.js';
import { serveCrowd } from '../../test/onnx/support/crowd.js';
import { tokensFor } from './tokens.js';

const STALL_MS = 50;

const { values } = parseArgs({
  options: { onnx: { type: 'string' }, 'cache-mib': { type: 'string', default: '16' } },
});
process.env.ORT_DISABLE_TELEMETRY ??= '1';
const orders = Array.from({ length: 200 }, (_, i) => ({
  prompt: [...tokensFor(`system ${i % 2}`, 96), ...tokensFor(`question ${i}`, 8 + ((i * 7) % 56))],
  maxTokens: 16 + ((i * 11) % 48),
  abortAfter: i % 4 === 3 ? (i % 3) * 5 : undefined,
}));

const delay = monitorEventLoopDelay({ resolution: 1 });
delay.enable();
const maxBytes = Number(values['cache-mib']) * 2 ** 20;
const model = await loadModel(check.string('--onnx', values.onnx), { maxBytes });
const start = performance.now();
const outcomes = await serveCrowd(model, orders, 16);
const seconds = (performance.now() - start) / 1000;
const { liveBytes, preemptions, generatedTokens } = model.stats();
await model.close();
delay.disable();

const figures = {
  cacheLength: model.info.cacheLength,
  completed: outcomes.filter(({ tokens, failure }, i) => !failure && tokens.length === orders[i]?.maxTokens)
    .length,
  aborted: outcomes.filter(({ failure }) => failure === 'ABORTED').length,
  preemptions,
  generatedTokens,
  seconds,
  liveBytes,
  longestStallMs: delay.max / 1e6,
};
console.table(figures);
if (
  figures.completed !== 150 ||
  figures.aborted !== 50 ||
  liveBytes > 0 ||
  figures.longestStallMs >= STALL_MS
) {
  console.error(`Expected 150 completed, 50 aborted, no live bytes and no stall of ${STALL_MS} ms.`);
  process.exitCode = 1;
}
