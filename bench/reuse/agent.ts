// One agent's long conversation, on three real models' layers.
import { gemma, llama, type Model, qwen } from '../../examples/models.js';
import { type CacheOptions, KvCache, type OpenOptions } from '../../lib/index.js';
import { agentTrace, fewestTokens } from '../agent-trace.js';
import { store, storePrompt } from '../fill.js';
import { startRecording } from '../results/recorder.js';
import { verdict } from '../verdict.js';

const trace = agentTrace();
const fewest = fewestTokens(trace);
const longest = Math.max(...trace.map(({ prompt, reply }) => prompt.length + reply.length));
const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);
const mebibytes = (bytes: number): number => bytes / 2 ** 20;

function replay(options: CacheOptions, shift?: OpenOptions['shift']): (string | number)[] {
  const cache = new KvCache(options);
  const computed = trace.map(({ prompt, checkpoints, reply }) => {
    const before = cache.stats().computedTokens;
    const sequence = cache.open(prompt, { checkpoints, shift });
    storePrompt(cache, options.layers, sequence);
    store(cache, options.layers, sequence, reply);
    sequence.close();
    return cache.stats().computedTokens - before;
  });
  const { maxBytes, peakBytes } = cache.stats();
  cache.audit();
  cache.close();
  const wasted = sum(
    trace.map(({ kind }, i) => (kind === 'append' ? (computed[i] ?? 0) - (fewest[i] ?? 0) : 0)),
  );
  const ratio = sum(computed) / sum(fewest);
  return [
    mebibytes(maxBytes),
    mebibytes(peakBytes),
    sum(computed),
    sum(fewest),
    ratio,
    wasted,
    verdict(ratio <= 1.1 && wasted <= 0),
  ];
}

/** What the attention layers would take for the longest conversation if windows kept every token. */
function fullSize({ layers }: Model, types: Partial<CacheOptions> = {}): { full: number; windows: number } {
  const explained = new KvCache({ layers, ...types }).explain();
  const bytes = (windowed: boolean): number =>
    longest *
    sum(layers.map((layer, i) => ('window' in layer === windowed ? (explained[i]?.bytesPerToken ?? 0) : 0)));
  return { full: bytes(false), windows: bytes(true) };
}

export function agentTable(): void {
  console.log(`\n${trace.length} requests; the conversation grows to ${longest} tokens\n`);
  const print = startRecording('reuse-agent', [
    'Layout                        ',
    ['Budget MiB', '{,}'],
    ['Peak MiB', '{,}'],
    ['Computed', '{,}'],
    ['Fewest', '{,}'],
    ['Ratio', '{3}'],
    ['Redone on appends', '{,}'],
    'Target',
  ]);
  const small = { keyType: 'q4_0', valueType: 'q4_0' } as const;
  const { full, windows } = fullSize(gemma);
  const states = 8 * sum(qwen.layers.map((layer) => ('stateBytes' in layer ? layer.stateBytes : 0)));
  const runs: [string, Model, number, Partial<CacheOptions>?, OpenOptions['shift']?][] = [
    ['q4_0', llama, 1.1 * fullSize(llama, small).full, small],
    ['f16', gemma, 1.1 * (full + windows)],
    ['quarter windows', gemma, full + windows / 4],
    ['with shift', gemma, full + windows / 4, {}, {}],
    ['q4_0, 8 states', qwen, 1.1 * fullSize(qwen, small).full + states, small],
  ];
  for (const [note, { name, layers }, bytes, types, shift] of runs) {
    print([`${name}, ${note}`, ...replay({ layers, maxBytes: Math.round(bytes), ...types }, shift)]);
  }
}
