import { Counter, exponentialBuckets, Gauge, Histogram, Registry } from 'prom-client';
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

const PREFIX = 'pagewise_';
const REQUESTS = 'requests_total';

/** It goes by the registry, so that an application can also count the requests that reach none of the routes. */
export function countRequest(registry: Registry | undefined, outcome: string): void {
  (registry?.getSingleMetric(PREFIX + REQUESTS) as Counter | undefined)?.inc({ outcome });
}

export function createMetrics(stats: () => ModelStats, registry = new Registry()) {
  const names: string[] = [];
  const metric = (name: string, help: string) => {
    names.push(PREFIX + name);
    return { name: PREFIX + name, help, registers: [registry] };
  };
  new Counter({ ...metric(REQUESTS, 'Ended requests.'), labelNames: ['outcome'] });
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
    unregister() {
      for (const name of names) registry.removeSingleMetric(name);
    },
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
