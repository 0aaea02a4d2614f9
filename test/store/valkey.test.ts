import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Valkey } from 'iovalkey';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { ValkeyStore } from '../../lib/store/index.js';
import { expectError } from '../support/errors.js';
import { everyKind, promptOf } from './prompts.js';
import { program, temporaryFolder, writer } from './support.js';

async function startServer() {
  const folder = temporaryFolder();
  const socket = join(folder, 'server.sock');
  const server = spawn(program, ['--port', '0', '--unixsocket', socket, '--save', '', '--dir', folder], {
    stdio: 'ignore',
  });
  await vi.waitUntil(() => existsSync(socket), 20_000);
  const client = new Valkey(socket).on('error', () => {});
  onTestFinished(() => {
    client.disconnect();
    server.kill('SIGKILL');
  });
  return { server, socket, client };
}

test('a client without the commands is refused, and is not printed', () => {
  expectError(
    () => new ValkeyStore({ password: 'secret' }),
    TypeError,
    /^client must be an object with the methods [\w, ]+$/,
  );
});

describe.skipIf(!program)('with a server', () => {
  test('two processes share a prefix', async () => {
    const { socket, client } = await startServer();
    await promisify(execFile)(process.execPath, writer(socket, 1));
    expect(await everyKind(new ValkeyStore(client, { prefix: 'other:' })).cache.prefetch(promptOf(2))).toBe(
      0,
    );
    const model = everyKind(new ValkeyStore(client));
    expect(await model.cache.prefetch(promptOf(2))).toBe(400);
    expect(model.serve(promptOf(2)).reused).toBe(400);
    await model.cache.flush();
    expect(await everyKind(new ValkeyStore(client)).cache.prefetch([...promptOf(2), 7])).toBe(500);
  });

  test.each([
    ['stalls', 'timeouts', ({ server }) => server.kill('SIGSTOP')],
    ['is down', 'timeouts', ({ server }) => server.kill('SIGKILL') && once(server, 'exit')],
    ['is full', 'failures', ({ client }) => client.config('SET', 'maxmemory', '1')],
  ])('one that %s causes only a miss', async (_, fault, spoil) => {
    const running = await startServer();
    await running.client.ping();
    await spoil(running);
    const model = everyKind(new ValkeyStore(running.client), {
      storeTimeoutMs: fault === 'timeouts' ? 100 : 20_000,
    });
    expect(await model.cache.prefetch(promptOf(1))).toBe(0);
    model.serve(promptOf(1));
    await model.cache.flush();
    expect(model.cache.stats().store[fault]).toBeGreaterThan(0);
    expect(model.serve(promptOf(1)).reused).toBe(492);
  });
});
