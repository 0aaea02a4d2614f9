import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import type { ServerResponse } from 'node:http';
import { basename, dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { filesIn } from '../support/folders.js';
import { contentsBeside, get, named, SPLIT } from './support/files.js';
import { sha256, startHub } from './support/server.js';

type Hub = Awaited<ReturnType<typeof startHub>>;

const ONLY = 'the-only-model.gguf';
const folderOf = (hub: Hub) => join(hub.home, 'pagewise/our/model/gguf');
const refuse =
  (status: number, headers = {}) =>
  (response: ServerResponse) =>
    response.writeHead(status, headers).end();

/** The next downloads are answered by these in turn, and later ones as usual. */
function failFirst(hub: Hub, ...faults: Hub['send'][]) {
  const { send } = hub;
  hub.send = (...args) => (faults.shift() ?? send)(...args);
}

/** Resolves once `length` bytes of a file are on disk. */
const written = (hub: Hub, path: string, length: number) =>
  vi.waitFor(
    () => expect(statSync(filesIn(hub.home).find((file) => file.endsWith(basename(path)))).size).toBe(length),
    { timeout: 60_000 },
  );

function leaveIncomplete(hub: Hub, hash: string, contents: string) {
  const folder = join(folderOf(hub), `${hash}.incomplete`);
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, ONLY), contents);
  return folder;
}

test.each([
  [true, 'from the byte where it was cut'],
  [false, 'from the start if the server has no ranges'],
])('a download goes on, with ranges %s, %s', async (servesRanges) => {
  const hub = Object.assign(await startHub(named(ONLY)), { servesRanges });
  failFirst(hub, async (response, bytes) => {
    response.write(bytes.subarray(0, -1));
    await written(hub, ONLY, ONLY.length - 1);
    response.destroy();
  });
  expect([contentsBeside(await get('our/model')), hub.starts]).toEqual([[ONLY], [0, ONLY.length - 1]]);
});

test('a download that keeps advancing is not given up', async () => {
  const hub = await startHub(named(ONLY));
  hub.send = (response, bytes) => response.end(bytes.subarray(0, 2));
  expect([contentsBeside(await get('our/model')), hub.starts.length]).toEqual([[ONLY], 10]);
});

test.each([
  ['a 429', refuse(429, { 'retry-after': '1' })],
  ['a 503', refuse(503)],
  ['a closed connection', (response: ServerResponse) => response.destroy()],
])('the listing and the download are each tried again after %s', async (_, fault) => {
  const hub = await startHub(named(ONLY));
  hub.faults.push(fault);
  failFirst(hub, fault);
  expect([contentsBeside(await get('our/model')), hub.faults, hub.fetched]).toEqual([
    [ONLY],
    [],
    [ONLY, ONLY],
  ]);
});

test('a wait that the hub asks for can be aborted', async () => {
  const hub = await startHub(named(ONLY));
  const controller = new AbortController();
  hub.faults.push((response) => {
    refuse(429, { 'retry-after': '300' })(response);
    setTimeout(() => controller.abort(), 500);
  });
  await expect(get('our/model', { signal: controller.signal })).rejects.toMatchObject({ code: 'ABORTED' });
  expect(hub.fetched).toEqual([]);
});

test.each<[string, Hub['send'], RegExp, number]>([
  ['is damaged', (response, bytes) => response.end(Buffer.from(bytes).reverse()), /SHA-256/, 1],
  ['is too long', (response, bytes) => response.end(`${bytes}!`), /more than its 31 bytes/, 1],
  ['is missing', refuse(404), /404/, 1],
  ['is refused for a day', refuse(429, { 'retry-after': '86400' }), /429/, 1],
  ['is refused every time', refuse(503), /503/, 5],
])(
  'if the last part %s there is no model, and the next try needs only that part',
  async (_, fault, message, tries) => {
    const hub = await startHub(named(...SPLIT));
    const { send } = hub;
    hub.send = (response, bytes, path) => (path === SPLIT[1] ? fault : send)(response, bytes, path);
    const error = await get('our/model').catch((error) => error);
    expect(error).toMatchObject({ code: 'DOWNLOAD_FAILED', message: expect.stringContaining(SPLIT[1]) });
    expect(error.message).toMatch(message);
    expect(error.message).not.toContain('secret');
    expect(readdirSync(folderOf(hub))).toEqual([`${sha256(Buffer.from(SPLIT[0]))}.incomplete`]);

    hub.send = send;
    expect(contentsBeside(await get('our/model'))).toEqual(SPLIT);
    expect(hub.fetched).toEqual([SPLIT[0], ...Array(tries + 1).fill(SPLIT[1])]);
  },
);

test.each([
  ['wrong', [5, 0]],
  [`${ONLY} and more`, [0]],
])('if an earlier download left %j, the file is fetched whole', async (contents, starts) => {
  const hub = await startHub(named(ONLY));
  leaveIncomplete(hub, sha256(Buffer.from(ONLY)), contents);
  expect([contentsBeside(await get('our/model')), hub.starts]).toEqual([[ONLY], starts]);
});

test('incomplete files of other models stay for a week', async () => {
  const hub = await startHub(named(ONLY));
  const [old, recent] = ['a', 'b'].map((digit) => leaveIncomplete(hub, digit.repeat(64), 'start'));
  utimesSync(old, 0, 0);
  await get('our/model');
  expect(readdirSync(folderOf(hub)).filter((name) => name.endsWith('.incomplete'))).toEqual([
    basename(recent),
  ]);
  expect(readFileSync(join(recent, ONLY), 'utf8')).toBe('start');
});

describe('a download that has stalled goes on in the next', () => {
  async function stall<Started>(start: () => Started) {
    const hub = await startHub(named(...SPLIT));
    failFirst(hub, hub.send, (response, bytes) => response.write(bytes.subarray(0, 9)));
    const started = start();
    await written(hub, SPLIT[1], 9);
    return { hub, started };
  }

  async function expectResumed(hub: Hub) {
    const path = await get('our/model');
    expect([contentsBeside(path), hub.starts]).toEqual([SPLIT, [0, 0, 9]]);
    expect(readdirSync(folderOf(hub))).toEqual(['@default.ref', basename(dirname(path))]);
  }

  function startChat() {
    const child = spawn(process.execPath, ['dist/cli.js', 'chat', '--model', 'our/model']);
    onTestFinished(() => void child.kill('SIGKILL'));
    return child;
  }

  test('after an abort', async () => {
    const controller = new AbortController();
    const { hub, started } = await stall(() => get('our/model', { signal: controller.signal }));
    controller.abort();
    await expect(started).rejects.toMatchObject({ code: 'ABORTED' });
    await expectResumed(hub);
  });

  test('after Ctrl-C, having shown its progress', async () => {
    const { hub, started } = await stall(startChat);
    started.kill('SIGINT');
    const [stderr, [status]] = await Promise.all([text(started.stderr), once(started, 'exit')]);
    expect([stderr, status]).toEqual([expect.stringMatching(/Downloading \[.*% of 1 MB/), 130]);
    await expectResumed(hub);
  });

  test('after its process was killed', async () => {
    const { hub, started } = await stall(startChat);
    started.kill('SIGKILL');
    await once(started, 'exit');
    await expectResumed(hub);
  });
});
