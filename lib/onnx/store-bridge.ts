// A store belongs to the main thread, and the cache to the worker. Its calls cross on a channel of their own.
import { MessageChannel, type MessagePort } from 'node:worker_threads';
import { type Store, toStore } from '../store/store.js';
import { receiveError, type SentError, sendError } from './protocol.js';

export interface StoreLink {
  port: MessagePort;
  maxBytes: number | undefined;
}

interface Call {
  id: number;
  method: Exclude<keyof Store, 'maxBytes'>;
  key: string;
  record?: Uint8Array;
}

interface Answer {
  id: number;
  result?: unknown;
  error?: SentError;
}

/** On the main thread. The channel closes when the worker exits. */
export function offerStore(value: unknown): StoreLink {
  const store = toStore(value);
  const { port1, port2 } = new MessageChannel();
  port1.on('message', async ({ id, method, key, record }: Call) => {
    try {
      const result = await (method === 'set' ? store.set(key, record as Uint8Array) : store[method](key));
      port1.postMessage({
        id,
        result: method === 'get' || method === 'has' ? result : undefined,
      } satisfies Answer);
    } catch (error) {
      port1.postMessage({ id, error: sendError(Object(error)) } satisfies Answer);
    }
  });
  port1.unref();
  return { port: port2, maxBytes: store.maxBytes };
}

/** On the worker. */
export function reachStore({ port, maxBytes }: StoreLink): Store {
  const waiting = new Map<number, (answer: Answer) => void>();
  let nextId = 0;
  port.on('message', (answer: Answer) => waiting.get(answer.id)?.(answer));
  port.unref();
  const call = async <Result>(method: Call['method'], key: string, record?: Uint8Array): Promise<Result> => {
    const id = nextId++;
    port.postMessage({ id, method, key, record } satisfies Call);
    const { result, error } = await new Promise<Answer>((resolve) => waiting.set(id, resolve));
    waiting.delete(id);
    if (error) throw receiveError(error);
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
