// pagewise/gguf beside node-llama-cpp on one file. README.md lists the flags.
import { cpus, loadavg } from 'node:os';
import { resolve } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { capabilities } from '../../lib/index.js';
import { tokensFor } from '../onnx/tokens.js';
import { Child } from './child.js';
import type { Contestant } from './contestant.js';
import type { Setup } from './engines/setup.js';
import { flags } from './flags.js';
import { type Figure, report } from './report.js';

const CLIENTS = 8;
const QUESTION_TOKENS = 32;
// Long enough for the last engine's threads to stop spinning.
const PAUSE_MS = 150;

interface Entrant {
  label: string;
  engine: 'pagewise' | 'node-llama-cpp';
  settings: Pick<Setup, 'threads' | 'batch' | 'kv' | 'flashAttention'>;
  child: Child<Contestant>;
}

function entrant(engine: Entrant['engine'], variant: string, settings: Entrant['settings']): Entrant {
  const batch = settings.batch === undefined ? '' : `, batch ${settings.batch}`;
  const label = `${engine}, ${variant}${batch}, ${settings.threads} threads`;
  return { label, engine, settings, child: new Child(new URL('contestant.ts', import.meta.url)) };
}

const threads = Math.max(...flags.threads);
const entrants = [
  ...flags.kv.flatMap((kv) =>
    flags.chunks.map((batch) => entrant('pagewise', kv, { threads, batch, kv, flashAttention: true })),
  ),
  ...flags.flash.flatMap((flash) =>
    flags.batches.flatMap((batch) =>
      flags.threads.map((threads) =>
        entrant('node-llama-cpp', `flash ${flash}`, {
          threads,
          batch,
          kv: 'f16',
          flashAttention: flash === 'on',
        }),
      ),
    ),
  ),
];

const figures = new Map<string, Figure>();
let turn = 0;

/** One sample from each engine. Each turn starts with another, so that drift favours none. */
async function inTurn(
  figure: Omit<Figure, 'samples'>,
  measure: (child: Child<Contestant>, index: number) => Promise<number>,
): Promise<void> {
  const { samples } = figures.get(figure.title) ?? { samples: entrants.map((): number[] => []) };
  figures.set(figure.title, { ...figure, samples });
  const order = [...entrants.entries()];
  order.push(...order.splice(0, turn++ % order.length));
  for (const [index, { child }] of order) {
    await setTimeout(PAUSE_MS);
    samples[index]?.push(await measure(child, index));
  }
  console.error(`${figure.title}: ${samples.map((own) => own.at(-1)?.toFixed(2)).join(', ')}`);
}

/** Every round goes on from the last, so the context grows by a few tokens. */
async function decode(prompt: number[]): Promise<void> {
  const texts = entrants.map(() => [...prompt]);
  const figure = {
    kind: 'decode',
    tokens: prompt.length,
    title: `Tokens a second at ${prompt.length}`,
  } as const;
  // Whatever an engine must compute again is kept apart from the timed rounds.
  for (const [index, { child }] of entrants.entries()) {
    texts[index]?.push(...(await child.call('generate', prompt, 1)).tokens);
  }
  for (let round = 0; round < flags.rounds; round++) {
    await inTurn(figure, async (child, index) => {
      const text = texts[index] ?? [];
      const { tokens, laterMs } = await child.call('generate', text, flags.roundTokens + 1);
      text.push(...tokens);
      return (1000 * flags.roundTokens) / laterMs;
    });
  }
}

async function runPass(pass: number): Promise<void> {
  const longest = Math.max(...flags.depths);
  const text = tokensFor(`conversation ${pass}`, longest);
  if (flags.cases.includes('first')) {
    await inTurn(
      { kind: 'first', tokens: longest, title: `First token on ${longest}, s` },
      async (child) => (await child.call('generate', text, 1)).firstMs / 1000,
    );
  }
  // Longest first, so that an engine can keep the start of what it has.
  for (const depth of flags.cases.includes('decode') ? flags.depths.toSorted((a, b) => b - a) : []) {
    await decode(text.slice(0, depth));
  }
  if (flags.cases.includes('clients')) {
    const system = tokensFor(`system ${pass}`, flags.shared);
    const questions = Array.from({ length: CLIENTS }, (_, i) => tokensFor(`question ${i}`, QUESTION_TOKENS));
    await inTurn(
      {
        kind: 'clients',
        tokens: flags.shared,
        title: `${CLIENTS} clients that share ${flags.shared} tokens, s`,
      },
      async (child) => (await child.call('serve', system, questions, flags.reply)) / 1000,
    );
  }
}

const load = loadavg()[0]?.toFixed(1);
console.log(`${flags.name} on ${cpus()[0]?.model}, ${capabilities().isa}, load ${load}\n`);
try {
  for (const { engine, settings, child } of entrants) {
    await child.call('start', engine, {
      ...settings,
      path: resolve(flags.model),
      // With a token to spare, or node-llama-cpp would shift its context.
      contextTokens: Math.max(...flags.depths) + (flags.rounds + 1) * (flags.roundTokens + 2),
      clients: CLIENTS,
      clientTokens: flags.shared + QUESTION_TOKENS + flags.reply + 2,
    });
    await child.call('generate', tokensFor('warm-up', 32), 4);
  }
  for (let pass = 0; pass < flags.passes; pass++) await runPass(pass);
  for (const { child } of entrants) await child.call('close');
} finally {
  for (const { child } of entrants) child.close();
}
report(flags.name, entrants, [...figures.values()]);
