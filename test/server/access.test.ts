// Pages in a browser, and clients with different keys.
import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { expect, test } from 'vitest';
import { openForTest, ROUTES } from './support/server.js';

const HELLO = { replies: [{ say: 'Hello.' }] };

/** `fetch` would not send a Host of our choice. */
async function send(url: string, headers: Record<string, string>, method = 'GET') {
  const [response] = await once(request(`${url}/v1/models`, { method, headers }).end(), 'response');
  return (response as IncomingMessage).resume();
}

test("with no key, another site's page is refused by its Host or its Origin, unless a flag allows it", async () => {
  const { url } = await openForTest(HELLO, { allowedHosts: ['Box.test'], corsOrigins: ['http://app.test'] });
  const statuses = (name: string, values: string[]) =>
    Promise.all(values.map(async (value) => (await send(url, { [name]: value })).statusCode));
  expect(
    await statuses('host', [
      'localhost:1',
      'LOCALHOST',
      'a.localhost',
      '[::1]:80',
      '192.0.2.1:80',
      'box.test:80',
    ]),
  ).toEqual(Array(6).fill(200));
  expect(
    await statuses('host', ['page.test', 'localhost.page.test', 'mylocalhost', '127.0.0.1.page.test:80']),
  ).toEqual(Array(4).fill(403));
  expect(await statuses('origin', [url, 'http://app.test'])).toEqual([200, 200]);
  expect(
    await statuses('origin', ['http://page.test', 'null', 'http://localhost:1', 'http://app.test.page.test']),
  ).toEqual(Array(4).fill(403));
});

test('with a key any Host will do, and an allowed page gets its preflight without the key', async () => {
  const { url } = await openForTest(HELLO, { apiKeys: ['key'], corsOrigins: ['http://app.test'] });
  expect((await send(url, { host: 'page.test', 'x-api-key': 'key' })).statusCode).toBe(200);
  const preflight = (origin: string) =>
    send(
      url,
      { origin, 'access-control-request-method': 'POST', 'access-control-request-headers': 'x-api-key' },
      'OPTIONS',
    );
  expect((await preflight('http://app.test')).headers).toMatchObject({
    'access-control-allow-origin': 'http://app.test',
    'access-control-allow-headers': 'x-api-key',
  });
  expect((await preflight('http://page.test')).headers).not.toHaveProperty('access-control-allow-origin');
});

test('each key has a cache of its own, and its own items', async () => {
  const { ask } = await openForTest(HELLO, { apiKeys: ['one', 'two'] });
  const respond = (key: string, body: object) => ask('responses', body, { headers: { 'x-api-key': key } });
  const cached = async (key: string, more = {}) =>
    (await respond(key, { ...ROUTES.responses('My code is 7.'), ...more })).body.usage.input_tokens_details
      .cached_tokens > 0;
  expect([
    await cached('one'),
    await cached('two'),
    await cached('one'),
    await cached('one', { cache_salt: 'a' }),
  ]).toEqual([false, false, true, false]);

  const { body } = await respond('one', ROUTES.responses('Hi'));
  const input = [
    { type: 'item_reference', id: body.output[0].id },
    { role: 'user', content: 'And?' },
  ];
  expect([(await respond('one', { input })).status, (await respond('two', { input })).status]).toEqual([
    200, 400,
  ]);
});
