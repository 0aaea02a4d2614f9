// Keys, limits, keep-alives, and clients that leave or stall.
import { once } from 'node:events';
import { request as httpRequest } from 'node:http';
import { setTimeout } from 'node:timers/promises';
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { expect, test, vi } from 'vitest';
import { EACH_ROUTE, openForTest, ROUTES, type TestServer } from './support/server.js';

const HELLO = { replies: [{ say: 'Hello.' }] };
/** A reply that outlasts any test. */
const ENDLESS = { replies: [{ say: 'and on '.repeat(1000) }], tokenMs: 50, contextLength: 16384 };

const expectIdle = (server: TestServer) =>
  vi.waitFor(
    () => expect(server.model.stats()).toMatchObject({ running: 0, waiting: 0, liveBytes: 0 }),
    30_000,
  );

test('with a key, only /health is open', async () => {
  const { url, ask } = await openForTest(HELLO, { apiKeys: ['sécret'] });
  const body = ROUTES.messages('Hi');
  for (const headers of [{ authorization: 'Bearer sécret' }, { 'x-api-key': 'sécret' }])
    expect(await ask('messages', body, { headers })).toMatchObject({ status: 200 });
  for (const headers of [
    {},
    { authorization: 'Bearer other' },
    { authorization: 'sécret' },
    { 'x-api-key': '' },
  ]) {
    expect(await ask('messages', body, { headers })).toMatchObject({
      status: 401,
      body: { error: { type: 'authentication_error' } },
    });
    expect(await ask('chat/completions', body, { headers })).toMatchObject({
      status: 401,
      body: { error: { code: 'invalid_api_key' } },
    });
  }
  const statuses = ['health', 'metrics', 'v1/models'].map(
    async (path) => (await fetch(`${url}/${path}`)).status,
  );
  expect(await Promise.all(statuses)).toEqual([200, 401, 401]);
});

test('both kinds of client list the model, and other requests are refused clearly', async () => {
  const { url, ask } = await openForTest(HELLO, { maxBodyBytes: 1000 });
  for (const client of [
    new OpenAI({ baseURL: `${url}/v1`, apiKey: '-' }),
    new Anthropic({ baseURL: url, apiKey: '-' }),
  ]) {
    expect((await client.models.list()).data).toMatchObject([{ id: 'scripted' }]);
    expect(await client.models.retrieve('owner/name')).toMatchObject({ id: 'scripted' });
  }
  expect(await ask('embeddings', {})).toMatchObject({ status: 404, body: { error: { code: 'not_found' } } });
  expect(await ask('messages', ROUTES.messages('a'.repeat(1000)))).toMatchObject({
    status: 413,
    body: { error: { type: 'request_too_large' } },
  });
  const headers = { 'content-type': 'text/plain' };
  expect(await ask('responses', ROUTES.responses('Hi'), { headers })).toMatchObject({ status: 415 });
});

test('a run of 300,000 letters is served', async () => {
  const { ask } = await openForTest({ ...HELLO, contextLength: 2 ** 19 }, {}, { chunkTokens: 8192 });
  const { body } = await ask('messages', ROUTES.messages('a'.repeat(300_000)));
  expect(body.content).toEqual([{ type: 'text', text: 'Hello.' }]);
  expect(body.usage.input_tokens).toBeGreaterThan(300_000);
});

test.each([
  ['chat/completions', ': keep-alive'],
  ['responses', 'event: response.in_progress'],
  ['messages', 'event: ping'],
] as const)('%s sends its headers and keep-alives during a prefill', async (route, keepAlive) => {
  const server = await openForTest(ENDLESS, { keepAliveMs: 20 }, { chunkTokens: 1 });
  const response = await server.post(route, { ...ROUTES[route]('word '.repeat(2000)), stream: true });
  expect(response.headers.get('content-type')).toBe('text/event-stream');
  let text = '';
  for await (const piece of response.body.pipeThrough(new TextDecoderStream())) {
    text += piece;
    if (text.split(keepAlive).length > 4) break;
  }
  expect(text.split(keepAlive).length).toBeGreaterThan(4);
  expect(server.model.stats().generatedTokens).toBe(0);
  await expectIdle(server);
});

test('a full queue refuses, and requests whose clients have gone are freed', async () => {
  const server = await openForTest(ENDLESS, {}, { maxSequences: 2, maxQueue: 1 });
  const leaving = new AbortController();
  const left = EACH_ROUTE.map((route, i) =>
    server
      .post(route, { ...ROUTES[route](route), stream: i !== 1 }, leaving)
      .then((response) => response.text())
      .catch(() => {}),
  );
  const load = async () => [await server.metric('requests_running'), await server.metric('requests_waiting')];
  await vi.waitFor(async () => expect(await load()).toEqual([2, 1]), 30_000);
  for (const route of EACH_ROUTE)
    expect(await server.ask(route, { ...ROUTES[route]('Hi'), stream: true })).toMatchObject({ status: 429 });

  leaving.abort();
  await Promise.all(left);
  await expectIdle(server);
  expect(await server.metric('requests_total{outcome="client_gone"}')).toBe(3);
  expect(await server.metric('requests_total{outcome="queue_full"}')).toBe(3);
});

test('a client that stops reading is cut off, and one that waits for a slow model is not', async () => {
  const server = await openForTest(
    ENDLESS,
    { keepAliveMs: 20, stalledMs: 500, maxBodyBytes: 2 ** 24 },
    { chunkTokens: 1 },
  );
  const leaving = new AbortController();
  const slow = await server.post(
    'messages',
    { ...ROUTES.messages('word '.repeat(2000)), stream: true },
    leaving,
  );
  const reading = slow.text().catch(() => {});

  // The stream's first two events repeat the metadata, which is more than the sockets hold.
  const body = { ...ROUTES.responses('Hi'), metadata: { padding: 'x'.repeat(12e6) }, stream: true };
  const outgoing = httpRequest(`${server.url}/v1/responses`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
  });
  const [unread] = await once(outgoing.end(JSON.stringify(body)), 'response');
  const load = async () => [
    await server.metric('requests_total{outcome="client_gone"}'),
    await server.metric('requests_running'),
  ];
  await vi.waitFor(async () => expect(await load()).toEqual([1, 1]), 30_000);
  await expect(unread.toArray()).rejects.toThrow('aborted');

  leaving.abort();
  await reading;
  await expectIdle(server);
});

test('when the model stops, the clients of streams throw, and /health fails', async () => {
  const { url, model } = await openForTest(ENDLESS);
  const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey: '-' });
  const request = { model: 'any', messages: [{ role: 'user' as const, content: 'Hi' }], max_tokens: 8000 };
  const ends = Promise.allSettled([
    openai.chat.completions.stream(request).done(),
    openai.responses.stream({ model: 'any', input: 'Hi' }).done(),
    new Anthropic({ baseURL: url, apiKey: '-' }).messages.stream(request).done(),
  ]);
  await vi.waitFor(() => expect(model.stats().running).toBe(3), 30_000);
  await model.close();
  expect(await ends).toMatchObject(Array(3).fill({ reason: { message: expect.stringContaining('closed') } }));
  expect((await fetch(`${url}/health`)).status).toBe(503);
});

test('100 clients that leave or read slowly get no 5xx, and leave memory flat', async () => {
  const server = await openForTest({ replies: [{ say: 'and on '.repeat(8) }] }, {}, { maxSequences: 32 });
  /** A quarter each leave at once, leave after the headers, read slowly, and do not stream. */
  async function visit(client: number): Promise<number | undefined> {
    const [route, habit] = [EACH_ROUTE[client % 3], client % 4];
    const outgoing = httpRequest(`${server.url}/v1/${route}`, {
      method: 'POST',
      agent: false,
      headers: { 'content-type': 'application/json' },
    });
    outgoing.on('error', () => {});
    // The metadata makes a request that is kept show in the heap.
    const body = {
      ...ROUTES[route](`Client ${client}`),
      metadata: { padding: 'x'.repeat(50_000) },
      stream: habit !== 3,
    };
    await new Promise((sent) => outgoing.end(JSON.stringify(body), () => sent(undefined)));
    if (habit === 0) return void outgoing.destroy();
    const [response] = await once(outgoing, 'response');
    if (habit === 1) outgoing.destroy();
    else for await (const _ of response) await setTimeout(habit === 2 ? 100 : 0);
    return response.statusCode;
  }
  async function heapAfterRound() {
    const statuses = await Promise.all(Array.from({ length: 100 }, (_, client) => visit(client)));
    expect(statuses.filter(Boolean)).toEqual(Array(75).fill(200));
    await expectIdle(server);
    expect(server.log.splice(0).filter(({ level }) => Number(level) >= 50)).toEqual([]);
    globalThis.gc();
    return process.memoryUsage().heapUsed;
  }
  await heapAfterRound();
  const before = await heapAfterRound();
  for (let round = 0; round < 3; round++) await heapAfterRound();
  // Keeping even one habit's Responses requests would add 1.7 MB.
  expect((await heapAfterRound()) - before).toBeLessThan(1.5e6);
  expect(await server.metric('requests_total{outcome="internal_error"}')).toBeNaN();
});
