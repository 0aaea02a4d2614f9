import { Counter, collectDefaultMetrics, exponentialBuckets, Gauge, Histogram, Registry } from 'prom-client';
import type { ModelStats } from '../model/index.js';

const GAUGES: [Exclude<keyof ModelStats, 'store'>, name: string, help: string][] = [
  ['maxBytes', 'cache_max_bytes', 'The size of the KV cache.'],
  ['liveBytes', 'cache_live_bytes', 'Bytes held by running requests.'],
  ['cachedBytes', 'cache_cached_bytes', 'Bytes kept for later requests.'],
  ['running', 'requests_running', 'Requests that have a sequence in the cache.'],
  ['waiting', 'requests_waiting', 'Requests that wait for room.'],
];
const COUNTERS: typeof GAUGES = [
  ['evictedBytes', 'cache_evicted_bytes_total', 'Bytes evicted to make room.'],
  ['generatedTokens', 'generated_tokens_total', 'Tokens generated.'],
  ['draftedTokens', 'drafted_tokens_total', 'Tokens that were guessed, and verified in a pass.'],
  ['acceptedTokens', 'accepted_tokens_total', 'Guessed tokens that held, each of which saved a pass.'],
  ['preemptions', 'preemptions_total', 'Times that a running request had to make room.'],
];

export function createMetrics(stats: () => ModelStats) {
  const registry = new Registry();
  const metric = (name: string, help: string) => ({ name: `pagewise_${name}`, help, registers: [registry] });
  collectDefaultMetrics({ register: registry });
  for (const [field, name, help] of GAUGES) {
    new Gauge({
      ...metric(name, help),
      collect() {
        this.set(stats()[field]);
      },
    });
  }
  for (const [field, name, help] of COUNTERS) {
    new Counter({
      ...metric(name, help),
      collect() {
        this.reset();
        this.inc(stats()[field]);
      },
    });
  }
  new Counter({
    ...metric('store_total', 'What the store has saved and restored, and its faults.'),
    labelNames: ['count'],
    collect() {
      this.reset();
      const { queued: _, ...counts } = stats().store ?? {};
      for (const [count, value] of Object.entries<number>(counts)) this.inc({ count }, value);
    },
  });
  return {
    registry,
    requests: new Counter({ ...metric('requests_total', 'Ended requests.'), labelNames: ['outcome'] }),
    lookups: new Counter({ ...metric('cache_lookups_total', 'Prompts looked up.'), labelNames: ['reason'] }),
    promptTokens: new Counter(metric('prompt_tokens_total', 'Tokens in prompts.')),
    cachedTokens: new Counter(metric('prompt_cached_tokens_total', 'Tokens in prompts that the cache had.')),
    firstToken: new Histogram({
      ...metric('first_token_seconds', 'Time from a request to its first token.'),
      buckets: exponentialBuckets(0.01, 2, 14),
    }),
  };
}

export type Metrics = ReturnType<typeof createMetrics>;
