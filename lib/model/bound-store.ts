// Keeps two sets of weights with one `modelId` from using each other's records. docs/reference/stored-format.md
// has the record and the keys.
import { createHash } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import type { Store } from '../store/store.js';

const LOOKUP_MS = 1000;

export interface Binding {
  /** The key of the record that says whose the `modelId` is. */
  key: string;
  /** The hash of this model's weights. */
  weights: string;
}

/**
 * The first weights to use a `modelId` own its keys, and any others get keys of their own. Ownership is looked up
 * again around every call. That settles a race between two first users, and keeps the record among the most
 * recently used, so that a store does not drop it before the records that it guards.
 */
export class BoundStore implements Store {
  readonly #store: Store;
  readonly #binding: Binding;
  #lastLookup: Promise<unknown> = Promise.resolve();
  #nextLookup: Promise<boolean> | undefined;
  #owns: boolean | undefined;

  constructor(store: Store, binding: Binding) {
    this.#store = store;
    this.#binding = binding;
  }

  /** Whether the id is this model's, by a lookup that starts after this call. Calls share lookups. */
  owns(): Promise<boolean> {
    this.#nextLookup ??= this.#lastLookup.then(() => {
      this.#nextLookup = undefined;
      const lookup = this.#lookUp();
      // One that hangs must not hold up all later ones.
      this.#lastLookup = Promise.race([
        lookup.catch(() => {}),
        setTimeout(LOOKUP_MS, undefined, { ref: false }),
      ]);
      return lookup;
    });
    return this.#nextLookup;
  }

  get(key: string): Promise<Uint8Array | undefined> {
    return this.#read(key, (own) => this.#store.get(own));
  }

  has(key: string): Promise<boolean> {
    return this.#read(key, (own) => this.#store.has(own));
  }

  async set(key: string, record: Uint8Array): Promise<void> {
    await this.#store.set(this.#keyOf(key, await this.owns()), record);
    await this.owns();
  }

  async delete(key: string): Promise<void> {
    await this.#store.delete(this.#keyOf(key, await this.owns()));
  }

  async #read<Result>(key: string, read: (key: string) => Promise<Result>): Promise<Result> {
    const owned = this.#owns ?? (await this.owns());
    const result = await read(this.#keyOf(key, owned));
    return !owned || (await this.owns()) ? result : read(this.#keyOf(key, false));
  }

  #keyOf(key: string, owns: boolean): string {
    return owns ? key : createHash('sha256').update(`${this.#binding.weights} ${key}`).digest('hex');
  }

  async #lookUp(): Promise<boolean> {
    // Weights that have lost the id keep to their own keys, even if the store drops the record.
    if (this.#owns === false) return false;
    const { key, weights } = this.#binding;
    const own = Buffer.from(weights);
    let record = await this.#store.get(key);
    if (record === undefined) {
      // A store that is full or read-only still serves what it has.
      await this.#store.set(key, own).catch(() => {});
      record = await this.#store.get(key);
    }
    this.#owns = own.equals(record ?? own);
    return this.#owns;
  }
}
