import type { CacheHandle, TransferHandle } from '../../binding.js';
import { addon } from '../addon.js';
import { PagewiseError } from '../errors.js';
import { Condition } from './concurrency.js';
import type { StoreConnection } from './connection.js';
import type { StoredFormat } from './format.js';
import { Records } from './records.js';
import { Saver } from './save.js';
import { planSave } from './save-plan.js';
import { StoredPath } from './stored-path.js';

const SAVES_AT_ONCE = 8;
/**
 * The queue always has room for this many saves, plus the most sequences that have been open at once, since
 * those may all close together.
 */
const BACKLOG = 64;
/**
 * While the store is healthy the queue may grow further, up to this much memory. A waiting save holds only its
 * tokens' identities, once here and once in the addon.
 */
const MAX_QUEUE_BYTES = 2 ** 26;
const BYTES_PER_TOKEN = 16;
const BYTES_PER_SAVE = 1024;
/** One sequence may take at most this share of a store, so that its end does not evict its start. */
const MAX_STORE_SHARE = 0.75;

interface Save {
  scope: string;
  identities: BigUint64Array;
  transfer: TransferHandle;
  /** The position of the sequence's latest checkpoint when it closed. A save without that one is incomplete. */
  checkpoint: number | undefined;
  /**
   * Whether the caller keeps its pages from eviction. Such a save is not dropped when the queue is full, since
   * the cache's size already limits how many there can be.
   */
  isHeld: boolean;
  /** The most bytes that it has yet to read and that the cache could evict first. */
  evictableBytes: number;
  done: Promise<void>;
  finish(): void;
}

const queueBytesOf = ({ identities }: Save): number => BYTES_PER_SAVE + BYTES_PER_TOKEN * identities.length;

/** The write-behind queue: closed sequences that are waiting to be saved, or are being saved. */
export class SaveQueue {
  readonly #cache: CacheHandle;
  readonly #format: StoredFormat;
  readonly #connection: StoreConnection;
  readonly #cacheBytes: number;
  readonly #waiting: Save[] = [];
  readonly #running = new Set<Save>();
  readonly #shrunk = new Condition();
  #queueBytes = 0;
  #evictableBytes = 0;
  #peakSequences = 0;
  /** How many saves were dropped or incomplete, and how many of those a strict flush has reported. */
  #losses = 0;
  #reportedLosses = 0;
  #lastLoss = '';

  constructor(cache: CacheHandle, format: StoredFormat, connection: StoreConnection) {
    this.#cache = cache;
    this.#format = format;
    this.#connection = connection;
    this.#cacheBytes = addon.stats(cache).maxBytes;
  }

  get size(): number {
    return this.#waiting.length + this.#running.size;
  }

  /** Whether more work would soon overflow the queue, or evict what it has yet to read. */
  get isBehind(): boolean {
    return this.#connection.isHealthy && (this.size > BACKLOG || this.#evictableBytes > this.#cacheBytes / 2);
  }

  async caughtUp(): Promise<void> {
    while (this.isBehind) await this.#shrunk.wait();
  }

  /** Resolves when the save has ended, in whatever way. */
  add(scope: string, identities: BigUint64Array, isHeld: boolean): Promise<void> {
    const transfer = addon.startTransfer(this.#cache, scope, identities);
    const checkpoint = addon
      .checkpoints(transfer)
      .sort((a, b) => a - b)
      .at(-1);
    if (checkpoint !== undefined) addon.awaitSave(transfer, checkpoint, isHeld);
    const { tokenBytes } = this.#format;
    const evictableBytes = isHeld
      ? 0
      : identities.length * tokenBytes + this.#format.checkpointBytes(identities.length);
    let finish = (): void => {};
    const done = new Promise<void>((resolve) => {
      finish = resolve;
    });
    const save = { scope, identities, transfer, checkpoint, isHeld, evictableBytes, done, finish };
    this.#waiting.push(save);
    this.#queueBytes += queueBytesOf(save);
    this.#evictableBytes += evictableBytes;
    this.#peakSequences = Math.max(this.#peakSequences, addon.stats(this.#cache).sequences + 1);
    this.#startNext();
    this.#dropIfFull();
    return done;
  }

  async flush(strict: boolean): Promise<void> {
    const reported = this.#reportedLosses;
    await Promise.all([...this.#running, ...this.#waiting].map(({ done }) => done));
    if (!strict) return;
    this.#reportedLosses = this.#losses;
    const count = this.#losses - reported;
    if (count === 0) return;
    const subject = count === 1 ? 'a sequence was' : `${count} sequences were`;
    throw new PagewiseError('NOT_SAVED', `${subject} not saved whole: ${this.#lastLoss}`);
  }

  #dropIfFull(): void {
    if (this.size <= BACKLOG + this.#peakSequences) return;
    if (this.#connection.isHealthy && this.#queueBytes <= MAX_QUEUE_BYTES) return;
    const oldest = this.#waiting.findIndex(({ isHeld }) => !isHeld);
    if (oldest >= 0) this.#drop(this.#waiting.splice(oldest, 1), 'the queue of writes is full');
  }

  #startNext(): void {
    const { writes } = this.#connection;
    // A store gets one save at a time until it has shown that it works.
    while (this.#running.size < (this.#connection.isHealthy ? SAVES_AT_ONCE : 1)) {
      const save = this.#waiting.shift();
      if (save === undefined) return;
      if (writes.isOpen && !writes.claimTrial()) this.#drop([save], 'the store is down');
      else void this.#run(save);
    }
  }

  async #run(save: Save): Promise<void> {
    const connection = this.#connection;
    const records = new Records(connection);
    this.#running.add(save);
    try {
      const shortfall = await this.#write(save, records);
      if (shortfall !== undefined) {
        connection.stats.incomplete++;
        this.#countLoss(shortfall);
      }
    } catch (error) {
      this.#countLoss(error instanceof Error ? error.message : String(error));
      connection.report('dropped', error);
    }
    connection.writes.report(!records.failed);
    this.#running.delete(save);
    this.#end(save);
    // Each waiting save would otherwise run into its own timeout. A single fault may be chance, so it takes
    // two.
    if (records.failed && connection.faultsInARow > 1)
      this.#drop(this.#waiting.splice(0), 'the store has just failed');
    this.#startNext();
  }

  /** Resolves to why the store does not have all of the sequence, if it does not. */
  async #write(
    { scope, identities, transfer, checkpoint }: Save,
    records: Records,
  ): Promise<string | undefined> {
    const room = MAX_STORE_SHARE * (this.#connection.store.maxBytes ?? Number.POSITIVE_INFINITY);
    const { length, checkpointRoom } = planSave(this.#format, transfer, identities.length, room);
    const path = new StoredPath(this.#format, records, scope, identities.subarray(0, length));
    const attempt = () => new Saver(this.#connection, path, transfer, checkpointRoom).run(checkpoint);
    let outcome = await attempt();
    if (outcome === 'stale') outcome = await attempt();
    if (records.failure !== undefined) return `the store failed: ${records.failure}`;
    if (length < identities.length) return 'the store is too small';
    return outcome === 'whole' ? undefined : 'the cache or the store evicted a part first';
  }

  #drop(saves: Save[], reason: string): void {
    for (const save of saves) {
      this.#countLoss(reason);
      this.#connection.report('dropped', new Error(`a sequence was not saved: ${reason}`));
      this.#end(save);
    }
  }

  #countLoss(reason: string): void {
    this.#losses++;
    this.#lastLoss = reason;
  }

  #end(save: Save): void {
    this.#queueBytes -= queueBytesOf(save);
    this.#evictableBytes -= save.evictableBytes;
    addon.closeTransfer(save.transfer);
    save.finish();
    this.#shrunk.notifyAll();
  }
}
