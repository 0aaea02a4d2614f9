// The items of Responses that a client sends back by their ids, with a store.
import { afterEach, expect, test, vi } from 'vitest';
import { KeptItems } from '../../lib/server/openai/responses-items.js';
import type { Store } from '../../lib/store/index.js';
import { openForTest, user } from './support/server.js';

const SCRIPT = { replies: [{ say: 'Héllo.' }] };
const { signal } = new AbortController();

afterEach(() => void vi.restoreAllMocks());

function memoryStore() {
  const records = new Map<string, Uint8Array>();
  const store: Store = {
    get: async (key) => records.get(key),
    has: async (key) => records.has(key),
    set: async (key, record) => void records.set(key, record),
    delete: async (key) => void records.delete(key),
  };
  return { records, store };
}

async function keepOne(store: Store) {
  const items = new KeptItems(store);
  items.keep('', { id: 'msg_1' });
  await items.flush();
  return items;
}

test('an item outlives the server, for its own key and salt alone', async () => {
  const options = { store: memoryStore().store, apiKeys: ['ann', 'bob'] };
  const as = (key: string) => ({ headers: { 'x-api-key': key } });
  const first = await openForTest(SCRIPT, options);
  const idOf = async (fields: object) =>
    (await first.ask('responses', { input: 'Hi', ...fields }, as('ann'))).body.output[0].id;
  const [kept, unkept] = [await idOf({}), await idOf({ store: false })];
  await first.close();

  const { ask, chat } = await openForTest(SCRIPT, options);
  const spy = vi.spyOn(chat, 'stream');
  const recall = async (id: string, key: string, fields = {}) =>
    (await ask('responses', { input: [user('Hi'), { id }, user('And?')], ...fields }, as(key))).status;
  expect(await recall(kept, 'ann')).toBe(200);
  expect(spy.mock.lastCall[0].messages[1]).toMatchObject({ role: 'assistant', content: 'Héllo.' });
  expect(await recall(kept, 'bob')).toBe(400);
  expect(await recall(kept, 'ann', { cache_salt: 'other' })).toBe(400);
  expect(await recall(unkept, 'ann')).toBe(400);
});

test('a damaged item is a forgotten one', async () => {
  const { records, store } = memoryStore();
  await keepOne(store);
  const recall = () => new KeptItems(store).recall('', ['msg_1'], signal);
  expect(await recall()).toEqual(new Map([['msg_1', '{"id":"msg_1"}']]));
  for (const record of records.values()) record[record.length - 3]++;
  expect(await recall()).toEqual(new Map());
});

test('while the store is down, memory serves what it has, and the rest can be asked for again', async () => {
  const down = () => Promise.reject(new Error('down'));
  const items = await keepOne({ get: down, has: down, set: down, delete: down });
  expect((await items.recall('', ['msg_1'], signal)).size).toBe(1);
  await expect(items.recall('', ['msg_2'], signal)).rejects.toMatchObject({ status: 503 });
});

test('an item that is still in use is written again if the store has dropped it', async () => {
  const { records, store } = memoryStore();
  const items = await keepOne(store);
  records.clear();
  vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 3_600_000);
  await items.recall('', ['msg_1'], signal);
  vi.restoreAllMocks();
  await expect.poll(() => records.size, { timeout: 60_000 }).toBe(1);
});
