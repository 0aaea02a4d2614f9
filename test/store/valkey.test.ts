import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { promisify } from 'node:util';
import { Valkey } from 'iovalkey';
import { describe, expect, onTestFinished, test } from 'vitest';
import { ValkeyStore } from '../../lib/store/index.js';
import { expectError } from '../support/errors.js';
import { hasRedis, startRedis } from '../support/redis.js';
import { everyKind, promptOf } from './prompts.js';
import { writer } from './support.js';

async function startServer() {
  const { server, url } = await startRedis();
  const client = new Valkey(url).on('error', () => {});
  onTestFinished(() => client.disconnect());
  return { server, url, client };
}

test('a client without the commands is refused, and is not printed', () => {
  expectError(
    () => new ValkeyStore({ password: 'secret' }),
    TypeError,
    /^client must be an object with the methods [\w, ]+$/,
  );
});

describe.skipIf(!hasRedis)('with a server', () => {
  test('two processes share a prefix', async () => {
    const { url, client } = await startServer();
    await promisify(execFile)(process.execPath, writer(url, 1));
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
