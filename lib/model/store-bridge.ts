// A store belongs to the caller, and the cache to the worker, so the store's calls cross as messages.
import type { MessagePort } from 'node:worker_threads';
import type { Store } from '../store/store.js';
import {
  type Command,
  deserializeError,
  type Host,
  type StoreAnswer,
  type StoreCall,
  serializeError,
} from './protocol.js';

/** On the caller's side: runs the worker's calls on the real store. */
export function answerStoreCalls(store: Store, host: Host): void {
  host.listen(async (message) => {
    if (message.kind !== 'call') return;
    const { id, method, key, record } = message;
    try {
      const result = await (method === 'set' ? store.set(key, record as Uint8Array) : store[method](key));
      host.send({ kind: 'answer', id, result: method === 'get' || method === 'has' ? result : undefined });
    } catch (error) {
      host.send({ kind: 'answer', id, error: serializeError(Object(error)) });
    }
  });
}

/** On the worker: a `Store` that forwards each call to the caller. */
export function storeProxy(port: MessagePort, maxBytes: number | undefined): Store {
  const waiting = new Map<number, (answer: StoreAnswer) => void>();
  let nextId = 0;
  port.on('message', (command: Command) => command.kind === 'answer' && waiting.get(command.id)?.(command));
  const call = async <Result>(
    method: StoreCall['method'],
    key: string,
    record?: Uint8Array,
  ): Promise<Result> => {
    const id = nextId++;
    port.postMessage({ kind: 'call', id, method, key, record } satisfies StoreCall);
    const { result, error } = await new Promise<StoreAnswer>((resolve) => waiting.set(id, resolve));
    waiting.delete(id);
    if (error) throw deserializeError(error);
    return result as Result;
  };
  return {
    maxBytes,
    get: (key) => call('get', key),
    set: (key, record) => call('set', key, record),
    has: (key) => call('has', key),
    delete: (key) => call('delete', key),
  };
}
