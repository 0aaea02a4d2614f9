// `pagewise/server` in an application of someone else's.
import { once } from 'node:events';
import { connect } from 'node:http2';
import { createConnection } from 'node:net';
import { text } from 'node:stream/consumers';
import { type FastifyInstance, type FastifyRequest, fastify } from 'fastify';
import { Registry } from 'prom-client';
import { expect, onTestFinished, test, vi } from 'vitest';
import { type RoutesOptions, routes, userScope } from '../../lib/server/index.js';
import { scriptedChat, user } from '../chat/support/chats.js';
import { WatchedStore } from '../store/watched.js';
import { eventsIn, openForTest } from './support/server.js';

const PATIENCE = 30_000;
const HI = { messages: [user('Hi')] };
const saying = (say: string) => scriptedChat({ replies: [{ say }] });
const endless = () =>
  scriptedChat({ replies: [{ say: 'and on '.repeat(1000) }], tokenMs: 50, contextLength: 16384 });
const everyone = () => 'everyone';
const byHeader = (request: FastifyRequest) => request.headers['x-user'] as string;
const refusal = (statusCode: number, more = {}) => Object.assign(new Error('no'), { statusCode, ...more });

function newApp(options = {}) {
  const log: Record<string, unknown>[] = [];
  const app = fastify({ logger: { stream: { write: (line) => log.push(JSON.parse(line)) } }, ...options });
  onTestFinished(() => app.close());
  return { app, log };
}

async function post(app: FastifyInstance, url: string, payload: object | string, headers = {}) {
  const response = await app.inject({ method: 'POST', url, payload, headers });
  return { status: response.statusCode, body: response.json(), headers: response.headers };
}

test("the application's own routes, parsers, limits and errors stay as they were", async () => {
  const { app, log } = newApp({ bodyLimit: 100 });
  app.setErrorHandler((_, __, reply) => reply.code(418).send({ own: 'error' }));
  app.setNotFoundHandler((_, reply) => reply.code(404).send({ own: 'not found' }));
  await app.register(import('../../lib/server/index.js'), { chat: await saying('Hello.'), scope: everyone });
  for (const path of ['/echo', '/health', '/metrics']) app.post(path, async ({ body }) => ({ body }));

  const [plain, json] = [{ 'content-type': 'text/plain' }, { 'content-type': 'application/json' }];
  expect(await post(app, '/echo', 'words', plain)).toMatchObject({ body: { body: 'words' } });
  for (const payload of ['{"__proto__": 1}', JSON.stringify('x'.repeat(200))])
    expect(await post(app, '/echo', payload, json)).toMatchObject({ status: 418, body: { own: 'error' } });
  for (const path of ['/v1/other', '/health', '/metrics'])
    expect((await app.inject(path)).json()).toEqual({ own: 'not found' });
  expect(log.filter(({ outcome }) => outcome)).toEqual([]);

  expect(await post(app, '/v1/responses', { input: 'x'.repeat(200) })).toMatchObject({ status: 200 });
  expect(await post(app, '/v1/responses', '{"input": "Hi"}', plain)).toMatchObject({ status: 415 });
  await vi.waitFor(() =>
    expect(log.flatMap(({ outcome }) => outcome ?? [])).toEqual(['stop', 'invalid_request']),
  );
});

test('two models are served under two prefixes, each with its own settings and metrics', async () => {
  const { app } = newApp();
  const registries = { a: new Registry(), b: new Registry() };
  for (const [name, registry] of Object.entries(registries)) {
    const own = {
      name,
      registry,
      chat: await saying(`I am ${name}.`),
      maxBodyBytes: name === 'a' ? 100 : 1000,
    };
    app.register(routes, { prefix: `/${name}`, scope: everyone, sampling: { temperature: 0.25 }, ...own });
  }
  for (const name of ['a', 'b']) {
    expect((await post(app, `/${name}/v1/responses`, { input: 'Hi' })).body).toMatchObject({
      model: name,
      temperature: 0.25,
      output: [{ content: [{ text: `I am ${name}.` }] }],
    });
    expect((await app.inject(`/${name}/v1/models`)).json().data).toMatchObject([{ id: name }]);
  }
  const long = { messages: [user('x'.repeat(100))] };
  expect((await post(app, '/a/v1/messages', long)).body).toEqual({
    type: 'error',
    error: { type: 'request_too_large', message: expect.stringContaining('see maxBodyBytes') },
  });
  const streamed = await app.inject({
    method: 'POST',
    url: '/b/v1/messages',
    payload: { ...long, stream: true },
  });
  expect(eventsIn(streamed.body).at(-1)).toEqual({ type: 'message_stop' });

  expect(await registries.a.metrics()).toContain('pagewise_requests_total{outcome="stop"} 1');
  await vi.waitFor(async () => expect(await registries.b.metrics()).toContain('{outcome="stop"} 2'));
  await app.close();
  expect(registries.a.getMetricsAsArray()).toEqual([]);
});

test("users share no tokens and no items, whatever their names and salts, and a store's items outlive the routes", async () => {
  const options = { chat: await saying('Hello.'), scope: byHeader, store: new WatchedStore() };
  const [first, second] = [0, 1].map(() => newApp().app.register(routes, options));
  const respond = (app: FastifyInstance, name: string, body: object) =>
    post(app, '/v1/responses', body, { 'x-user': name });
  const cached = async (name: string, cache_salt?: string) => {
    const { usage } = (await respond(first, name, { input: 'My code is 7.', cache_salt })).body;
    return usage.input_tokens_details.cached_tokens > 0;
  };
  const clients = [['ab'], ['a', 'b'], ['a'], ['["a","b"]'], ['c', '["ab",""]'], ['a","b']];
  for (const wasSent of [false, true])
    for (const [name, salt] of clients) expect(await cached(name, salt)).toBe(wasSent);
  // The service itself can reach a user's cache.
  const own = await options.chat.complete({ messages: [user('My code is 7.')], scope: userScope('ab') });
  expect(own.usage.cachedTokens).toBeGreaterThan(0);

  const [{ id }] = (await respond(first, 'a', { input: 'Hi' })).body.output;
  const input = [{ type: 'item_reference', id }, user('And?')];
  for (const app of [first, second]) {
    expect(await respond(app, 'b', { input })).toMatchObject({ status: 400 });
    expect(await respond(app, 'a', { input })).toMatchObject({ status: 200 });
    await app.close();
  }
});

test("no salt sent to a server without keys reaches the items of a service's user in the same store", async () => {
  const store = new WatchedStore();
  const { app } = newApp();
  app.register(routes, { chat: await saying('Hello.'), scope: () => 'a', store });
  const [{ id }] = (await post(app, '/v1/responses', { input: 'Hi' })).body.output;
  await app.close();

  const server = await openForTest({ replies: [{ say: 'Hello.' }] }, { store });
  const input = [{ type: 'item_reference', id }, user('And?')];
  for (const cache_salt of [undefined, 'a', '["a",""]', userScope('a'), userScope('a').trim()])
    expect((await server.post('/v1/responses', { input, cache_salt })).status).toBe(400);
  expect((await server.post('/v1/responses', { input: 'Hi', cache_salt: '["a",""]' })).status).toBe(200);
});

test.each([undefined, null, '', 7, { id: 'a' }])(
  'a scope of %j serves nobody, and the log says why',
  async (given) => {
    const { app, log } = newApp();
    const chat = await saying('Hello.');
    app.register(routes, { chat, scope: async () => given as string });
    expect(await post(app, '/v1/chat/completions', HI)).toMatchObject({ status: 500 });
    expect(chat.model.stats().computedTokens).toBe(0);
    await vi.waitFor(() =>
      expect(log).toContainEqual(
        expect.objectContaining({
          level: 50,
          msg: expect.stringContaining('scope(request) must give a string'),
        }),
      ),
    );
  },
);

test('scope can refuse a request on every route', async () => {
  const { app } = newApp();
  const found: string[] = [];
  app.addHook('onRoute', ({ method, url }) => void found.push(`${method} ${url}`));
  const headers = { 'www-authenticate': 'Bearer' };
  await app.register(routes, {
    chat: await saying('Hi.'),
    scope: () => Promise.reject(refusal(401, { headers })),
  });
  expect(found).toHaveLength(10);
  for (const [method, url] of found.map((route) => route.split(' ')))
    expect(await app.inject({ method, url, payload: method === 'POST' ? {} : undefined })).toMatchObject({
      statusCode: 401,
      headers,
    });
});

test("scope sees what any hook has found, and a hook's error keeps its status, in the protocol's form", async () => {
  const { app, log } = newApp();
  const names = new WeakMap<FastifyRequest, string>();
  app.addHook('onRequest', async ({ headers }) => {
    if (headers['x-user'] === 'unlucky') throw new Error('the database is down');
  });
  await app.register(routes, { chat: await saying('Hello.'), scope: (request) => names.get(request) });
  app.addHook('preHandler', async (request, reply) => {
    const name = byHeader(request);
    if (name === 'eager') throw refusal(429);
    if (name === 'banned') return reply.code(403).send(new Error('no'));
    if (name === 'stranger') return reply.code(401).send({ own: 'body' });
    names.set(request, name);
  });
  const answers = [];
  for (const name of ['ada', 'eager', 'banned', 'stranger', 'unlucky'])
    answers.push(await post(app, '/v1/messages', HI, { 'x-user': name }));
  expect(answers).toMatchObject([
    { status: 200 },
    { status: 429, body: { error: { type: 'rate_limit_error' } } },
    { status: 403, body: { error: { type: 'permission_error' } } },
    { status: 401, body: { own: 'body' } },
    { status: 500, body: { error: { message: 'the server failed; its log says why' } } },
  ]);
  await vi.waitFor(() =>
    expect(log.filter(({ outcome }) => outcome)).toMatchObject([
      ...['stop', 'rate_limit_exceeded', 'forbidden', 'refused'].map((outcome) => ({ outcome })),
      { level: 50, msg: 'the database is down' },
    ]),
  );
});

test('Host and Origin count only under a guard, which no proxy header gets round', async () => {
  const { app } = newApp({ trustProxy: true });
  const options = { chat: await saying('Hello.'), scope: everyone };
  app.register(routes, { ...options, prefix: '/open' });
  app.register(routes, { ...options, guard: { hosts: ['box.test'], origins: ['http://App.test/'] } });
  const statuses = (headers: object) =>
    Promise.all(
      ['/open', ''].map(async (at) => (await app.inject({ url: `${at}/v1/models`, headers })).statusCode),
    );
  for (const headers of [{ host: 'localhost:1' }, { host: 'box.test', origin: 'http://app.test' }])
    expect(await statuses(headers)).toEqual([200, 200]);
  for (const headers of [
    { host: 'page.test', 'x-forwarded-host': 'localhost' },
    { origin: 'http://page.test' },
  ])
    expect(await statuses(headers)).toEqual([200, 403]);
});

test('closing ends the requests in progress, and leaves the chat open', async () => {
  // A connection that was left open would hold `close` for longer than the test may take.
  const { app } = newApp({ keepAliveTimeout: 600_000 });
  const chat = await endless();
  const late = { arrived: false, go: () => {} };
  app.addHook('onRequest', async (request) => {
    if (byHeader(request) === 'late')
      await new Promise<void>((go) => Object.assign(late, { arrived: true, go }));
  });
  app.register(routes, { chat, scope: byHeader });
  const url = await app.listen({ host: '127.0.0.1', port: 0 });
  const send = (name: string, stream: boolean) =>
    fetch(`${url}/v1/chat/completions`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'x-user': name },
      body: JSON.stringify({ ...HI, stream }),
    });
  const [streamed, ...whole] = [send('a', true), send('b', false), send('late', false)];
  await vi.waitFor(() => expect([chat.model.stats().running, late.arrived]).toEqual([2, true]), PATIENCE);

  const closed = app.close();
  await vi.waitFor(() => expect(app.server.listening).toBe(false), PATIENCE);
  late.go();
  await closed;
  const ending = { error: { code: 'shutting_down' } };
  expect(eventsIn(await (await streamed).text()).at(-1)).toMatchObject(ending);
  for (const response of await Promise.all(whole))
    expect([response.status, await response.json()]).toMatchObject([503, ending]);
  expect(chat.model.stats()).toMatchObject({ running: 0, liveBytes: 0 });
  expect((await chat.complete({ ...HI, maxTokens: 1 })).usage.completionTokens).toBe(1);
});

test('closing does not wait for a client that reads nothing', async () => {
  const { app } = newApp();
  const chat = await endless();
  app.register(routes, { chat, scope: everyone, maxBodyBytes: 2 ** 24 });
  const response = await fetch(`${await app.listen({ host: '127.0.0.1', port: 0 })}/v1/responses`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    // The first events repeat the metadata, which is more than the sockets hold.
    body: JSON.stringify({ input: 'Hi', metadata: { padding: 'x'.repeat(12e6) }, stream: true }),
  });
  await app.close();
  await expect(response.text()).rejects.toThrow('terminated');
  await vi.waitFor(() => expect(chat.model.stats().running).toBe(0), PATIENCE);
});

test('a pipelined request whose client has left is freed by the next request', async () => {
  const { app } = newApp();
  const chat = await endless();
  app.register(routes, { chat, scope: everyone });
  const { port } = new URL(await app.listen({ host: '127.0.0.1', port: 0 }));
  const body = JSON.stringify(HI);
  const head = `POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: ${body.length}`;
  const socket = createConnection(Number(port), '127.0.0.1');
  socket.write(`${head}\r\n\r\n${body}`.repeat(2));
  await vi.waitFor(() => expect(chat.model.stats().running).toBe(2), PATIENCE);
  socket.destroy();
  await vi.waitFor(async () => {
    await post(app, '/v1/messages/count_tokens', HI);
    expect(chat.model.stats().running).toBe(0);
  }, PATIENCE);
});

test('streams and the guard work over HTTP/2', async () => {
  const { app } = newApp({ http2: true });
  app.register(routes, { chat: await saying('Hello.'), scope: everyone, guard: {} });
  const session = connect(await app.listen({ host: '127.0.0.1', port: 0 }));
  const head = { ':method': 'POST', ':path': '/v1/messages', 'content-type': 'application/json' };
  const send = (more = {}) =>
    session.request({ ...head, ...more }).end(JSON.stringify({ ...HI, stream: true }));
  expect(eventsIn(await text(send())).at(-1)).toEqual({ type: 'message_stop' });
  expect(await once(send({ ':authority': 'page.test' }), 'response')).toMatchObject({
    0: { ':status': 403 },
  });
  session.destroy();
});

test('a service can replace its model', async () => {
  const { app } = newApp();
  let chat = await saying('The old one.');
  app.register(routes, { chat: () => chat, scope: everyone });
  await app.ready();
  await chat.model.close();
  expect(await post(app, '/v1/messages', HI)).toMatchObject({ status: 503 });
  chat = await saying('The new one.');
  expect((await post(app, '/v1/messages', HI)).body.content).toMatchObject([{ text: 'The new one.' }]);
});

test('wrong options stop the start', async () => {
  const chat = await saying('Hello.');
  for (const [wrong, message] of [
    [{ scope: undefined }, "scope must be a function that names a request's user"],
    [{ chat: chat.model }, 'chat must be an object with the methods'],
    [{ chat: async () => chat }, 'chat must be an object with the methods'],
    [{ apiKeys: ['key'] }, "unknown field 'apiKeys'"],
    [{ sampling: { topP: 2 } }, 'sampling.topP must be from 0 to 1'],
    [{ guard: { hosts: ['box.test:80'] } }, 'guard.hosts[0] must be * or a name with no port'],
    [{ maxBodyBytes: 0 }, 'maxBodyBytes must be an integer'],
    [{ store: 'folder' }, 'store must be an object'],
  ] as [RoutesOptions, string][])
    await expect(
      fastify()
        .register(routes, { chat, scope: everyone, ...wrong })
        .ready(),
    ).rejects.toThrow(message);
});
