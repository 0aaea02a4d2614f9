import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { agentTrace, fewestTokens } from '../bench/agent-trace.js';
import { store, storePrompt } from '../bench/fill.js';
import { LAYOUTS, TOKEN_BYTES } from '../bench/reuse/layouts.js';
import { computedByLru } from '../bench/reuse/lru.js';
import { meanComputed } from '../bench/reuse/many-users.js';
import { readTrace } from '../bench/reuse/trace.js';
import { HABITS, manyUsers } from '../bench/reuse/traffic.js';
import { KvCache } from '../lib/index.js';
import { temporaryFolder } from './support/folders.js';
import { randomTokens as text } from './support/numbers.js';
import { full, PAGE_BYTES, ToyModel } from './support/toy-model.js';

describe.each(LAYOUTS)('on the $name layout', (layout) => {
  const computed = (seeds, budget, by?) => meanComputed(seeds, layout, budget, by);
  const seedsOf = (name, users) => [7, 8, 9].map((seed) => manyUsers(name, HABITS[name], users, seed));

  test.each(['appends', 'stripped thinking', 'mixed', 'one-off flood'])(
    '%s needs little spare memory',
    (name) => {
      const traffic = seedsOf(name, 8);
      const fewest = computed(traffic, 100);
      expect(computed(traffic, 1.1)).toBeLessThan(1.5 * fewest);
      expect(computed(traffic, 1.5)).toBeLessThan(1.1 * fewest);
    },
  );

  test('users who have left give way to those who stay', () => {
    const traffic = seedsOf('users come and go', 16);
    expect(computed(traffic, 1.1)).toBeLessThan(computed(traffic, 1.1, computedByLru));
    expect(computed(traffic, 3)).toBeLessThan(1.02 * computed(traffic, 100));
  });

  /** A cache of so many tokens and states. `serve` says how much was reused, and adds the reply. */
  const service = (tokens, states) => {
    const { layers, stateBytes } = layout;
    const cache = new KvCache({ layers, maxBytes: tokens * TOKEN_BYTES + states * stateBytes });
    return (prompt, { checkpoints, reply = [] } = {}) => {
      using sequence = cache.open(prompt, { checkpoints });
      const reused = sequence.length;
      storePrompt(cache, layers, sequence);
      if (reply.length > 0) store(cache, layers, sequence, reply);
      return reused;
    };
  };

  test("a system prompt's first users are not taken for one user who edits a message", () => {
    const serve = service(12_000, 15);
    const chat = (messages) =>
      serve([...messages.flat(), 1, 2, 3], {
        checkpoints: messages.map((_, i) => messages.slice(0, i + 1).flat().length),
        reply: text(100, 10 + messages.length),
      });
    const system = text(500, 1);
    const firstMessages = [2, 3, 4, 5, 6, 7, 8].map((seed) => text(1000, seed));
    for (const message of firstMessages) chat([system, message]);
    for (const message of firstMessages) expect(chat([system, message, text(20, 9)])).toBeGreaterThan(1490);
  });

  test('a message that has been edited away goes before older conversations', () => {
    const serve = service(6000, 10);
    const [older, start] = [text(2000, 1), text(1000, 2)];
    serve(older.slice(0, 1500));
    serve(older.slice(0, 1600), { reply: older.slice(1600) });
    serve(start);
    for (let turn = 0; turn < 8; turn++) {
      serve([...start, ...text(2000, 10 + turn)]);
      start.push(...text(20, 20 + turn));
      serve(start);
    }
    expect(serve([...older, 1])).toBe(2000);
  });

  test('conversations that are as long as they usually get give way to shorter ones', () => {
    const { layers, stateBytes } = layout;
    const cache = new KvCache({ layers, maxBytes: 14 * (1000 * TOKEN_BYTES + stateBytes) });
    // Eight users speak in random order, and each is replaced after four turns.
    const users = Array.from({ length: 8 }, (_, seed) => ({ seed, turn: 0 }));
    let misses = 0;
    for (const [i, random] of text(600, 1).entries()) {
      const user = users[(random >> 3) % 8];
      using sequence = cache.open(text(900 + 30 * user.turn, 10 + user.seed));
      if (i >= 200 && user.turn > 0 && sequence.length === 0) misses++;
      storePrompt(cache, layers, sequence);
      if (++user.turn === 4) Object.assign(user, { seed: 8 + i, turn: 0 });
    }
    expect(misses).toBe(0);
  });

  test("on a trace whose prompts' last blocks change, it reuses more than LRU", () => {
    let ids = 1;
    const blocks = (count) => Array.from({ length: count }, () => ids++);
    const users = Array.from({ length: 6 }, () => [0, ...blocks(4)]);
    const lines = text(200, 1).map((random) => {
      const user = users[random % 12] ?? [0, ...blocks(8)];
      user.push(...blocks(random % 5 === 0 ? 0 : 1));
      return JSON.stringify({
        input_length: 512 * user.length + 99,
        output_length: 50,
        hash_ids: [...user, ids++],
      });
    });
    const path = join(temporaryFolder(), 'trace.jsonl');
    writeFileSync(path, `${lines.join('\r\n')}\r\n`);
    const trace = [readTrace(path)];
    expect(computed(trace, 0.08)).toBeLessThan(computed(trace, 0.08, computedByLru));
  });

  test("an agent's turns cost only what is new, through side requests, stripped tool rounds and a changed header", () => {
    const { layers, stateBytes } = layout;
    const requests = agentTrace();
    const cache = new KvCache({ layers, maxBytes: 44_000 * TOKEN_BYTES + 10 * stateBytes });
    const fewest = fewestTokens(requests);
    for (const [i, { kind, prompt, checkpoints, reply }] of requests.entries()) {
      const sequence = cache.open(prompt, { checkpoints });
      const redone = prompt.length + reply.length - sequence.length - fewest[i];
      expect(redone, `request ${i}`).toBeLessThanOrEqual({ append: 0, stripped: 100 }[kind] ?? 40);
      storePrompt(cache, layers, sequence);
      store(cache, layers, sequence, reply);
      sequence.close();
    }
  });
});

test('whichFit takes the rows that asking fits for each in turn would', () => {
  const model = new ToyModel({ layers: [full], maxBytes: 40 * PAGE_BYTES });
  const first = model.cache.open(text(20, 1));
  model.prefill(first);
  // The forks share a last page, which only the first that fits may write.
  const rows = [700, 3, 300, 400, 1, 250, 40, 1, 1].map((count, i) => ({
    sequence: i % 3 === 2 ? model.cache.open([]) : first.fork(),
    tokens: text(count, i),
  }));
  const taken = [];
  for (const row of rows) if (model.cache.fits([...taken, row])) taken.push(row);
  const fit = model.cache.whichFit(rows);
  expect(fit).toEqual(rows.map((row) => taken.includes(row)));
  expect(fit.slice(0, 5)).toEqual([false, true, true, false, true]);
  model.cache.begin(taken).abort();
  expect(model.cache.whichFit([])).toEqual([]);
  expect(() => model.cache.whichFit([rows[0], rows[0]])).toThrow(/rows\[1\].sequence/);
});

test('a prompt finds the one that it continues among many open sequences', () => {
  const model = new ToyModel({ layers: [full, { stateBytes: 64 }] });
  const prompts = Array.from({ length: 200 }, (_, i) => [
    ...text(32, 1),
    ...text(1 + (i % 15), 2 + (i % 40)),
  ]);
  for (const prompt of prompts) model.prefill(model.cache.open(prompt));
  model.cache.clear();
  for (const prompt of prompts) expect(model.cache.open([...prompt, 0]).length).toBe(prompt.length);
  model.cache.audit();
});
