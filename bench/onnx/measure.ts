// Measures one engine, in a process of its own so that no other's threads are about.
import type { Engine, Setup } from './engines/engine.js';
import { tokensFor } from './tokens.js';

export const ENGINES = {
  pagewise: async (setup) => (await import('./engines/pagewise.js')).start(setup),
  uncut: async (setup) => (await import('./engines/uncut.js')).start(setup),
  'node-llama-cpp': async (setup) => (await import('./engines/llama.js')).start(setup, true),
  'node-llama-cpp-no-flash': async (setup) => (await import('./engines/llama.js')).start(setup, false),
} satisfies Record<string, (setup: Setup) => Promise<Engine>>;

export type EngineName = keyof typeof ENGINES;
export type Figures = Awaited<ReturnType<typeof measure>>;

const TURN_TOKENS = 32;
const CLIENTS = 8;

async function timed(engine: Engine, prompt: number[], count: number) {
  const tokens: number[] = [];
  const gaps: number[] = [];
  let before = performance.now();
  for await (const token of engine.generate(prompt, count)) {
    const now = performance.now();
    tokens.push(token);
    gaps.push(now - before);
    before = now;
  }
  if (tokens.length !== count) throw new Error(`asked for ${count} tokens, got ${tokens.length}`);
  const [firstMs = 0, ...later] = gaps;
  const median = later.sort((a, b) => a - b)[later.length >> 1] ?? Number.NaN;
  return { tokens, firstMs, perSecond: 1000 / median };
}

export async function measure(name: EngineName, setup: Setup) {
  const engine = await ENGINES[name](setup);
  await timed(engine, tokensFor('warm-up', 64), 16);

  const opening = tokensFor('turn 1', 4000);
  const first = await timed(engine, opening, TURN_TOKENS);
  const conversation = [...opening, ...first.tokens, ...tokensFor('turn 2', TURN_TOKENS)];
  const second = await timed(engine, conversation, 1);

  const long = [...conversation, ...tokensFor('more', 8000 - conversation.length)];
  const decode = async (context: number) => (await timed(engine, long.slice(0, context), 33)).perSecond;
  const [at8000, at2048, at128] = [await decode(8000), await decode(2048), await decode(128)];

  const questions = Array.from({ length: CLIENTS }, (_, i) => tokensFor(`question ${i}`, TURN_TOKENS));
  const start = performance.now();
  await engine.serve(tokensFor('system', 1024), questions, TURN_TOKENS);
  const clientsMs = performance.now() - start;
  await engine.close();
  return { turn1Ms: first.firstMs, turn2Ms: second.firstMs, at128, at2048, at8000, clientsMs };
}
