// Requests that would cost the HTTP thread, or its memory, more than they may.
import { once } from 'node:events';
import { request } from 'node:http';
import { expect, test, vi } from 'vitest';
import { openForTest, ROUTES, user } from './support/server.js';

const LONG = { replies: [{ say: 'and on '.repeat(10_000) }] };

test('a body that is too deep or has too many values is refused before it is parsed', async () => {
  const { ask } = await openForTest({ replies: [{ say: 'Hello.' }] });
  const withMetadata = async (json: string) =>
    (await ask('chat/completions', `{"messages":[{"role":"user","content":"x"}],"metadata":${json}}`)).body;
  expect((await withMetadata(`${'{"a":'.repeat(5000)}1${'}'.repeat(5000)}`)).error.message).toMatch(
    /at most 128 deep/,
  );
  expect((await withMetadata(`[${'0,'.repeat(300_000)}0]`)).error.message).toMatch(/at most 300000 values/);
  // Brackets and commas in a text count for nothing.
  expect(await withMetadata(JSON.stringify(`\\"${'[,'.repeat(400_000)}`))).toHaveProperty('choices');
});

test('a response holds only so many log-probabilities, and an item cannot be multiplied by naming it', async () => {
  const { ask, log } = await openForTest(LONG);
  const { usage } = (await ask('chat/completions', { ...ROUTES.messages('Hi'), n: 16, top_logprobs: 20 }))
    .body;
  expect(usage.completion_tokens).toBe(16 * Math.floor(2 ** 18 / 21 / 16));
  const { body } = await ask('responses', { ...ROUTES.responses('Hi'), max_output_tokens: 500 });
  const input = [...Array(10_000).fill({ type: 'item_reference', id: body.output[0].id }), user('And?')];
  expect((await ask('responses', { input })).body.error.message).toMatch(/^input: refers to over/);
  expect(log.find(({ level }) => level === 40).msg).toMatch(/was cut.*log-probabilities/);
});

test('what is copied for each tool or each choice is counted that often', async () => {
  const { ask } = await openForTest({ replies: [{ say: 'Hello.' }] });
  const tools = Array.from({ length: 500 }, (_, i) => ({ type: 'function', name: `f${i}` }));
  const namespace = { type: 'namespace', name: 'all', description: 'word '.repeat(2000), tools };
  expect((await ask('responses', { input: 'Hi', tools: [namespace] })).body.error.message).toMatch(
    /^tools: expected at most 4000000 characters/,
  );
  const logit_bias = Object.fromEntries(Array.from({ length: 1000 }, (_, token) => [token, 1]));
  const { error } = (await ask('chat/completions', { ...ROUTES.messages('Hi'), n: 100, logit_bias })).body;
  expect(error.message).toMatch(/^logit_bias: expected at most 65536 entries/);
});

test('a stream that nobody reads pauses', async () => {
  const { url, model } = await openForTest(LONG);
  const outgoing = request(`${url}/v1/chat/completions`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
  });
  await once(
    outgoing.end(JSON.stringify({ ...ROUTES.messages('Hi'), stream: true, top_logprobs: 20 })),
    'response',
  );
  await vi.waitFor(
    () => expect(model.stats()).toMatchObject({ running: 0, waiting: 1, steps: expect.toSatisfy(Boolean) }),
    60_000,
  );
  outgoing.destroy();
  await vi.waitFor(() => expect(model.stats().waiting).toBe(0), 60_000);
});
