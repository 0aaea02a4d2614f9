// A reply that the template will rewrite is computed again before the next turn comes.
import { setTimeout } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import type { Chat, ChatRequest } from '../../lib/chat/index.js';
import { estimateBytes, KvCache } from '../../lib/index.js';
import { scriptedChat, user, WEATHER } from './support/chats.js';
import { realTemplate, TEMPLATE } from './support/templates.js';

const PATIENCE = { timeout: 30_000 };
const ANSWER = 'It is a long answer. '.repeat(20).trim();
const STRIPS = TEMPLATE.replace('if m.reasoning_content', 'if false');
const REPLIES = [{ say: `<think>\nLet me see.\n</think>\n\n${ANSWER}` }];
/** From the checkpoint 8 tokens before the prompt's end, to the reply's closing marker. */
const REWRITTEN_TOKENS = 8 + ANSWER.length + 1;
const QUESTION = [user('Why?')];

/** Resolves once the model has computed more than the turn did, and has stopped. */
function idleWorkDone({ model }: Chat, computedBefore: number) {
  return vi.waitFor(() => {
    expect(model.stats().computedTokens).toBeGreaterThan(computedBefore + ANSWER.length / 8);
    expect(model.stats().sequences).toBe(0);
  }, PATIENCE);
}

async function turn(chat: Chat, request: ChatRequest) {
  const { choices, usage } = await chat.complete(request);
  const next = { ...request, messages: [...request.messages, choices[0].message, user('Go on.')] };
  return { next, usage, computed: chat.model.stats().computedTokens };
}

/** What follows the reply's closing marker, in which each marker and each other byte is a token. */
const ownTokens = (opening: string) => `\n_user\nGo on._\n_assistant\n${opening}`.length;

test.for([
  ['our template', STRIPS, REPLIES, ''],
  ["Qwen 3.5's", realTemplate('qwen3_5_think'), [{ say: `Let me see.\n</think>\n\n${ANSWER}` }], '_\n'],
] as const)(
  'after a pause, a turn computes only its own tokens, on %s',
  async ([, template, replies, opening], { skip }) => {
    if (!template) skip();
    const chat = await scriptedChat({ template, replies: [...replies], recurrent: true });
    let last = await turn(chat, { messages: QUESTION });
    let reused = 0;
    for (let i = 0; i < 2; i++) {
      await idleWorkDone(chat, last.computed);
      last = await turn(chat, last.next);
      expect(last.usage.promptTokens - last.usage.cachedTokens).toBe(ownTokens(opening));
      reused += last.usage.cachedTokens;
    }
    expect(chat.model.stats().reusedTokens).toBe(reused);
  },
);

test('a whole loop of calls is computed again once its last reply has come', async ({ skip }) => {
  const call = '<tool_call>\n<function=weather>\n<parameter=zip>\n1\n</parameter>\n</function>\n</tool_call>';
  const replies = [
    { say: `I need it.\n</think>\n\n${call}` },
    { when: 'Sunny', say: `Good.\n</think>\n\n${ANSWER}` },
  ];
  const chat = await scriptedChat({
    template: realTemplate('qwen3_5_think') ?? skip(),
    replies,
    recurrent: true,
  });
  const { message } = (await chat.complete({ messages: QUESTION, tools: [WEATHER] })).choices[0];
  const result = { role: 'tool', content: 'Sunny', toolCallId: message.toolCalls[0].id } as const;
  const { next, computed } = await turn(chat, { messages: [...QUESTION, message, result], tools: [WEATHER] });
  await idleWorkDone(chat, computed);
  const { usage } = await chat.complete(next);
  expect(usage.promptTokens - usage.cachedTokens).toBe(ownTokens('_\n'));
});

test.each([
  ['the template keeps the reply', TEMPLATE, {}],
  ['speculate is false', STRIPS, { speculate: false }],
  ['the reply was cut, and so may be continued', STRIPS, { maxTokens: 100 }],
])('nothing is computed if %s', async (_, template, options) => {
  const chat = await scriptedChat({ template, replies: REPLIES });
  const { next, computed } = await turn(chat, { messages: QUESTION, ...options });
  await chat.countTokens(next);
  await setTimeout(300);
  expect(chat.model.stats().computedTokens).toBe(computed);
});

test('idle work gives way within a pass, and then goes on where it was', async () => {
  const chat = await scriptedChat({ template: STRIPS, replies: REPLIES, recurrent: true, tokenMs: 10 });
  const { model } = chat;
  const { next, computed } = await turn(chat, { messages: QUESTION });
  await vi.waitFor(() => expect(model.stats().computedTokens).toBeGreaterThan(computed), {
    ...PATIENCE,
    interval: 1,
  });
  await model.logits([1, 2, 3]);
  expect(model.stats().computedTokens).toBeLessThan(computed + ANSWER.length / 2);
  await vi.waitFor(
    () => expect(model.stats().computedTokens).toBe(computed + 3 + REWRITTEN_TOKENS),
    PATIENCE,
  );
  const { usage } = await chat.complete({ ...next, maxTokens: 1 });
  expect(usage.promptTokens - usage.cachedTokens).toBe(ownTokens(''));
});

test('a turn that comes at once takes the work over, and nothing is computed twice', async () => {
  const chat = await scriptedChat({ template: STRIPS, replies: REPLIES, recurrent: true, tokenMs: 2 });
  const { next, computed } = await turn(chat, { messages: QUESTION });
  await chat.complete({ ...next, maxTokens: 1, speculate: false });
  await setTimeout(300);
  expect(chat.model.stats().computedTokens).toBe(computed + REWRITTEN_TOKENS + ownTokens(''));
});

test('spare room is made from what has been left, and not from a prefix that many use', () => {
  const layers = [{ queryHeads: 1, kvHeads: 1, keyDim: 16 }];
  const cache = new KvCache({ layers, maxBytes: estimateBytes({ layers }, 640, 16) });
  const text = (id: number, length: number) => Array.from({ length }, (_, i) => 1000 * id + i);
  /** Returns how far it got. */
  const compute = (prompt: number[], isSpare = false) => {
    using sequence = isSpare ? KvCache.openGuess(cache, prompt) : cache.open(prompt);
    while (sequence.length < prompt.length) {
      const row = { sequence, tokens: sequence.nextChunk(16) };
      if (isSpare && !KvCache.makeSpareRoom(cache, row)) break;
      const step = cache.begin([row]);
      step.store(0, {
        k: new Float32Array(16 * row.tokens.length),
        v: new Float32Array(16 * row.tokens.length),
      });
      step.commit();
    }
    cache.audit();
    return sequence.length;
  };
  const shared = text(0, 400);
  // None of these comes back, so the cache learns that a first turn is worth little.
  for (let id = 1; id <= 60; id++) compute([...shared, ...text(id, 64)]);
  const reached = compute(text(99, 600), true);
  expect(reached).toBeGreaterThanOrEqual(200);
  expect(reached).toBeLessThan(400);
  expect(cache.open([...shared, 1]).length).toBe(400);
  cache.close();
});
