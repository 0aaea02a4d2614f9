import { writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { expect, test, vi } from 'vitest';
import { contentsBeside, get, named } from './support/files.js';
import { listen, startHub } from './support/server.js';

const FILES = named('only.gguf');
const failureOf = (name: string) => get(name).catch((error) => error);

test.each<[string, string, (home: string) => void]>([
  ['HF_TOKEN', 'hf_given', () => vi.stubEnv('HF_TOKEN', 'hf_given')],
  ["a mirror's HF_TOKEN", 'cmVm.token', () => vi.stubEnv('HF_TOKEN', 'cmVm.token\r\n')],
  ['hf auth login', 'hf_saved', () => {}],
  [
    'HF_TOKEN_PATH',
    'hf_other',
    (home) => {
      writeFileSync(join(home, 'other'), 'hf_other');
      vi.stubEnv('HF_TOKEN_PATH', join(home, 'other'));
    },
  ],
  ['HF_HUB_DISABLE_IMPLICIT_TOKEN', undefined, () => vi.stubEnv('HF_HUB_DISABLE_IMPLICIT_TOKEN', '1')],
])('with %s the hub gets the token %s, and its storage none', async (_, token, prepare) => {
  const hub = Object.assign(await startHub(FILES), { token });
  writeFileSync(join(hub.home, 'token'), 'hf_saved\n');
  prepare(hub.home);
  expect([contentsBeside(await get('our/model')), hub.leaked]).toEqual([['only.gguf'], []]);
});

test("a listing's next page on another origin gets no token", async () => {
  const hub = Object.assign(await startHub(FILES), { token: 'hf_given' });
  vi.stubEnv('HF_TOKEN', hub.token);
  const tokens: string[] = [];
  const other = await listen(({ headers }, response) => {
    tokens.push(headers.authorization);
    response.end(JSON.stringify([{ type: 'file', path: 'only.gguf', size: 9 }]));
  });
  hub.faults.push((response) => response.setHeader('link', `<${other.origin}>; rel="next"`).end('[]'));
  expect([contentsBeside(await get('our/model')), tokens]).toEqual([['only.gguf'], [undefined]]);
});

test.each([
  ['HF_TOKEN', 'hf_one\nsecret'],
  ['HF_ENDPOINT', 'http://user:secret@127.0.0.1'],
  ['HF_ENDPOINT', 'secret'],
  ['HTTPS_PROXY', 'http://user:secret@'],
])('a wrong %s is named, but not quoted, case %#', async (name, value) => {
  await startHub(FILES);
  vi.stubEnv(name, value);
  const error = await failureOf('our/model');
  expect(error.message).toContain(`${name} must`);
  expect(inspect(error)).not.toContain('secret');
});

/** It passes plain requests on, and refuses tunnels. */
async function startProxy() {
  const seen: string[] = [];
  const { server, origin } = await listen(({ url, headers }, response) => {
    seen.push(url);
    request(url, { headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    ).end();
  });
  server.on('connect', ({ url, headers }, socket) => {
    seen.push(`${url} as ${atob(headers['proxy-authorization'].slice('Basic '.length))}`);
    socket.on('error', () => {}).end('HTTP/1.1 403 Forbidden\r\n\r\n');
  });
  return { seen, host: new URL(origin).host };
}

test.each([
  ['', 3],
  ['127.0.0.1', 0],
])('with NO_PROXY=%s, http_proxy carries %d requests', async (exempt, count) => {
  await startHub(FILES);
  const proxy = await startProxy();
  vi.stubEnv('http_proxy', proxy.host);
  vi.stubEnv('NO_PROXY', exempt);
  expect([contentsBeside(await get('our/model')), proxy.seen.length]).toEqual([['only.gguf'], count]);
});

test('HTTPS_PROXY is asked for a tunnel, and its refusal is reported without the password', async () => {
  const { host } = new URL((await startHub(FILES)).origin);
  const proxy = await startProxy();
  vi.stubEnv('HF_ENDPOINT', `https://${host}`);
  vi.stubEnv('HTTPS_PROXY', `http://user:secret@${proxy.host}`);
  const error = await failureOf('our/model');
  expect(error).toMatchObject({ code: 'DOWNLOAD_FAILED', message: expect.stringMatching(/Proxy.*403/) });
  expect(inspect(error, { depth: 9 })).not.toContain('secret');
  expect(proxy.seen).toEqual([`${host} as user:secret`]);
});
