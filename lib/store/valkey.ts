import * as check from '../checks.js';
import type { Store } from './store.js';

/** What is needed of an iovalkey or ioredis client, standalone or cluster. */
export interface ValkeyClient {
  getBuffer(key: string): Promise<Buffer | null>;
  set(key: string, value: Buffer): Promise<unknown>;
  touch(key: string): Promise<number>;
  del(key: string): Promise<unknown>;
}

/**
 * Records on a Valkey or Redis server. Each command has one key, so it works on a cluster. Give the server a
 * `maxmemory` and an `allkeys` eviction policy. The client stays the caller's to close.
 */
export class ValkeyStore implements Store {
  readonly #client: ValkeyClient;
  readonly #prefix: string;

  /** `prefix` (default `'pagewise:'`) goes before every key. */
  constructor(client: ValkeyClient, options: { prefix?: string } = {}) {
    check.methods('client', client, ['getBuffer', 'set', 'touch', 'del']);
    const { prefix = 'pagewise:' } = check.fields('options', options, ['prefix']);
    this.#client = client;
    this.#prefix = check.string('prefix', prefix);
  }

  async get(key: string): Promise<Uint8Array | undefined> {
    return (await this.#client.getBuffer(this.#prefix + key)) ?? undefined;
  }

  async set(key: string, record: Uint8Array): Promise<void> {
    await this.#client.set(this.#prefix + key, Buffer.from(record.buffer, record.byteOffset, record.length));
  }

  async has(key: string): Promise<boolean> {
    return Number(await this.#client.touch(this.#prefix + key)) > 0;
  }

  async delete(key: string): Promise<void> {
    await this.#client.del(this.#prefix + key);
  }
}
