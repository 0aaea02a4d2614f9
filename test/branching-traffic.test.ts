// Conversations that are no straight line, in a cache that finished ones have filled.
import { describe, expect, test } from 'vitest';
import { text } from '../bench/agent-trace.js';
import { store, storePrompt } from '../bench/fill.js';
import { LAYOUTS, TOKEN_BYTES } from '../bench/reuse/layouts.js';
import { KvCache } from '../lib/index.js';

const HEADER = text(3);
const ROUNDS = 20;

describe.each(LAYOUTS)('on the $name layout', ({ layers, stateBytes }) => {
  /** `ask` gives the messages with the reply, and in `redone` how many tokens before the last message it computed. */
  function service(tokens, states) {
    const cache = new KvCache({ layers, maxBytes: tokens * TOKEN_BYTES + states * stateBytes });
    const ask = (messages) => {
      let end = 0;
      const checkpoints = messages.map(({ length }) => (end += length));
      using sequence = cache.open([].concat(...messages, HEADER), { checkpoints });
      const redone = Math.max(0, (checkpoints.at(-2) ?? 0) - sequence.length);
      storePrompt(cache, layers, sequence);
      const reply = text(300);
      store(cache, layers, sequence, reply);
      return Object.assign([...messages, [...HEADER, ...reply]], { redone });
    };
    const chat = (messages, turns) =>
      turns === 0 ? messages : chat(ask([...messages, text(100)]), turns - 1);
    const guess = (messages) => {
      using sequence = KvCache.openGuess(cache, messages.flat());
      storePrompt(cache, layers, sequence);
    };
    return { ask, chat, guess };
  }

  /** The tokens redone in the second half of the rounds, when the cache has seen what this traffic does. */
  const lateCosts = (round) => Array.from({ length: ROUNDS }, round).slice(ROUNDS / 2);
  const NONE = Array(ROUNDS / 2).fill(0);

  test('sub-agents that branch off one context all go on, and so does their parent', () => {
    const { ask, chat } = service(12_000, 12);
    const round = () => {
      const parent = chat([text(1000)], 2);
      const children = [1, 2, 3].map(() => chat(parent, 1)).map((child) => chat(child, 1));
      return children.reduce((sum, { redone }) => sum + redone, ask([...parent, text(100)]).redone);
    };
    expect(lateCosts(round)).toEqual(NONE);
  });

  test('a conversation goes on from any of its samples', () => {
    const { ask, chat } = service(12_000, 12);
    const round = (_, i) => {
      const prompt = [...chat([text(1000)], 2), text(100)];
      return chat([1, 2, 3].map(() => ask(prompt))[i % 3], 1).redone;
    };
    expect(lateCosts(round)).toEqual(NONE);
  });

  test("a document's second reader finds it, after the first has gone on", () => {
    const { chat } = service(12_000, 8);
    const system = text(400);
    let last = [system, text(3008)];
    const round = () => {
      const opening = [system, text(3008)];
      chat(opening, 4);
      const { redone } = chat(last, 1);
      last = opening;
      return redone;
    };
    expect(lateCosts(round)).toEqual(NONE);
  });

  test('a conversation that starts again from a summary keeps its system prompt cached', () => {
    const { ask, chat } = service(10_000, 7);
    const system = text(2000);
    let users = [chat([system], 1), chat([system], 1)];
    const round = () => {
      for (let turn = 0; turn < 5; turn++) users = users.map((messages) => chat(messages, 1));
      users = users.map((messages) => ask([system, text(200), messages.at(-1), text(100)]));
      return Math.max(0, ...users.map(({ redone }) => redone - 200 - 303));
    };
    expect(lateCosts(round)).toEqual(NONE);
  });

  test('an agent that clears all but its last three tool results resumes at the oldest of them', () => {
    const { ask, chat } = service(20_000, 9);
    const cleared = text(8);
    let messages = chat([text(1000)], 3);
    const round = () => {
      chat([text(1000)], 2);
      const oldest = messages.length - 6;
      messages[oldest] = cleared;
      const rewritten = messages.slice(oldest).flat().length;
      messages = ask([...messages, text(400)]);
      return messages.redone - rewritten;
    };
    expect(lateCosts(round)).toEqual(NONE);
  });

  test('a conversation goes on after another request has quoted it', () => {
    const { ask, chat } = service(14_000, 10);
    const instruction = text(200);
    const round = () => {
      const messages = chat([text(1000)], 2);
      ask([instruction, ...messages.slice(-2), text(20)]);
      chat([text(1000)], 2);
      return chat(messages, 1).redone;
    };
    expect(lateCosts(round)).toEqual(NONE);
  });

  test('a wrong guess at the next prompt does not cost a conversation its reply', () => {
    const { chat, guess } = service(12_000, 12);
    const messages = chat([text(1000)], 3);
    guess([...messages.slice(0, -1), [...HEADER, ...text(200)]]);
    for (let i = 0; i < 12; i++) chat([text(1000)], 1);
    expect(chat(messages, 1).redone).toBe(0);
  });

  test('a right guess at the next prompt is kept as its conversation is', () => {
    const { chat, guess } = service(12_000, 12);
    const rewritten = [...chat([text(1000)], 3).slice(0, -1), [...HEADER, ...text(200)]];
    guess(rewritten);
    for (let i = 0; i < 12; i++) chat([text(1000)], 1);
    expect(chat(rewritten, 1).redone).toBe(0);
  });

  test('a message can be edited after its reply has been regenerated', () => {
    const { ask, chat } = service(12_000, 8);
    let messages = chat([text(1000)], 1);
    const round = () => {
      const regenerated = ask(chat(messages, 1).slice(0, -1));
      chat([text(1000)], 2);
      messages = chat(regenerated.slice(0, -2), 1);
      return messages.redone;
    };
    expect(lateCosts(round)).toEqual(NONE);
  });
});
