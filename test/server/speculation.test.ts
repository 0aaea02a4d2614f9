// What a client and an operator see of speculation.
import { join } from 'node:path';
import { describe, expect, onTestFinished } from 'vitest';
import { loadModel } from '../../lib/gguf/index.js';
import { ModelSource } from '../../lib/server/model-source.js';
import { toServed } from '../../lib/server/served.js';
import { writeScriptedGguf } from '../chat/support/scripted-gguf.js';
import { test } from '../gguf/support/engine.js';
import { OWN_PRODUCTS } from '../gguf/support/exact.js';
import { temporaryFolder } from '../support/folders.js';
import { serveFrom, user } from './support/server.js';

/** The model is made to repeat one letter, which is then easy to guess. */
const A = 'a'.charCodeAt(0);
const REQUEST = { messages: [user('Hi')], max_tokens: 60, logit_bias: { [A]: 100 }, temperature: 0 };
const NONE = { accepted_prediction_tokens: 0, rejected_prediction_tokens: 0 };

async function serve(options = {}) {
  const path = await writeScriptedGguf(join(temporaryFolder(), 'model.gguf'), {
    replies: [{ say: 'Hello.' }],
  });
  const server = await serveFrom(
    await ModelSource.of(async () => toServed(await loadModel(path, { ...OWN_PRODUCTS, threads: 1 }))),
    options,
  );
  onTestFinished(server.close);
  const ask = async (fields = {}) => (await server.ask('chat/completions', { ...REQUEST, ...fields })).body;
  return { ...server, ask };
}

describe.skipIf(!OWN_PRODUCTS)('the server', () => {
  test('reports drafts in the usage, the log and the metrics', async () => {
    const { ask, log, metric } = await serve();
    const plain = await ask({ speculate: false, n: 2 });
    expect(plain.usage.completion_tokens_details).toMatchObject(NONE);
    const { choices, usage } = await ask({ n: 2 });
    expect(choices).toEqual(plain.choices);
    const accepted = usage.completion_tokens_details.accepted_prediction_tokens;
    expect(accepted).toBeGreaterThan(60);
    expect(usage.completion_tokens).toBe(120);
    expect(await metric('accepted_tokens_total')).toBe(accepted);
    const drafted = accepted + usage.completion_tokens_details.rejected_prediction_tokens;
    expect(await metric('drafted_tokens_total')).toBe(drafted);
    expect(log.at(-1)).toMatchObject({ draftedTokens: drafted, acceptedTokens: accepted });
  });

  test('reports drafts on the routes that take a text', async () => {
    const { post, log } = await serve();
    const { messages: _, ...sampling } = REQUEST;
    const complete = async (speculate: boolean) =>
      (await post('completions', { ...sampling, prompt: 'Hi', speculate })).json();
    const [plain, { choices, usage }] = [await complete(false), await complete(true)];
    expect(plain.usage.completion_tokens_details).toMatchObject(NONE);
    expect(choices).toEqual(plain.choices);
    const acceptedTokens = usage.completion_tokens_details.accepted_prediction_tokens;
    expect(acceptedTokens).toBeGreaterThan(0);
    await expect.poll(() => log.at(-1), { timeout: 60_000 }).toMatchObject({ acceptedTokens });
  });

  test('counts no token past a stop string', async () => {
    const { ask } = await serve();
    const { choices, usage } = await ask({ stop: 'a'.repeat(40) });
    expect(choices[0]).toMatchObject({ message: { content: '' }, finish_reason: 'stop' });
    expect(usage.completion_tokens).toBe(40);
    expect(usage.completion_tokens_details.accepted_prediction_tokens).toBeLessThan(40);
  });

  test.each([
    ['a string', 'aXYZ'],
    ['parts', ['aX', 'YZ'].map((text) => ({ type: 'text', text }))],
  ])('drafts from a prediction as %s, which changes nothing', async (_, content) => {
    const { ask } = await serve();
    const { choices, usage } = await ask({ prediction: { type: 'content', content } });
    expect(choices[0].message.content).toBe('a'.repeat(60));
    expect(usage.completion_tokens_details.rejected_prediction_tokens).toBeGreaterThan(0);
    expect((await ask({ prediction: 7 })).choices).toEqual(choices);
  });

  test('can be told never to speculate', async () => {
    const { ask } = await serve({ speculate: false });
    expect((await ask({ speculate: true })).usage.completion_tokens_details).toMatchObject(NONE);
  });
});
