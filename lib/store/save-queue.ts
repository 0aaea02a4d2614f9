import type { CacheHandle, TransferHandle } from '../../binding.js';
import { addon } from '../addon.js';
import { PagewiseError } from '../errors.js';
import { Condition } from './concurrency.js';
import type { Format } from './format.js';
import type { Link } from './link.js';
import { Records } from './records.js';
import { Saver } from './save.js';
import { planSave } from './save-plan.js';
import { StoredPath } from './stored-path.js';

const SAVES_AT_ONCE = 8;
/** This many may always wait, beside those that were open together and so may close together. */
const BACKLOG = 64;
/** For a healthy store more may, within this much memory. A waiting save has only its tokens' keys, twice. */
const MOST_QUEUE_BYTES = 2 ** 26;
const BYTES_PER_TOKEN = 16;
const BYTES_PER_SAVE = 1024;
/** Of a store's size, for one sequence. */
const LARGEST_SHARE = 0.75;

interface Save {
  scope: string;
  keys: BigUint64Array;
  transfer: TransferHandle;
  /** The latest one when the sequence closed. Without it the save is incomplete. */
  checkpoint: number | undefined;
  /** Whether the caller keeps its pages from eviction. The cache then bounds how many there are. */
  isHeld: boolean;
  /** What the cache must keep for it, at most. */
  evictableBytes: number;
  done: Promise<void>;
  finish(): void;
}

const queueBytesOf = ({ keys }: Save): number => BYTES_PER_SAVE + BYTES_PER_TOKEN * keys.length;

/** The closed sequences that are to be written behind. */
export class SaveQueue {
  readonly #cache: CacheHandle;
  readonly #format: Format;
  readonly #link: Link;
  readonly #cacheBytes: number;
  readonly #waiting: Save[] = [];
  readonly #running = new Set<Save>();
  readonly #shrunk = new Condition();
  #queueBytes = 0;
  #evictableBytes = 0;
  #mostOpen = 0;
  /** How many saves were not whole, and how many of those a strict flush has told of. */
  #losses = 0;
  #reportedLosses = 0;
  #lastLoss = '';

  constructor(cache: CacheHandle, format: Format, link: Link) {
    this.#cache = cache;
    this.#format = format;
    this.#link = link;
    this.#cacheBytes = addon.stats(cache).maxBytes;
  }

  get size(): number {
    return this.#waiting.length + this.#running.size;
  }

  /** Whether more work would soon overflow the queue, or evict what it has yet to read. */
  get isBehind(): boolean {
    return this.#link.isHealthy && (this.size > BACKLOG || this.#evictableBytes > this.#cacheBytes / 2);
  }

  async caughtUp(): Promise<void> {
    while (this.isBehind) await this.#shrunk.wait();
  }

  /** Resolves when the save has ended, in whatever way. */
  add(scope: string, keys: BigUint64Array, isHeld: boolean): Promise<void> {
    const transfer = addon.startTransfer(this.#cache, scope, keys);
    const checkpoint = addon
      .checkpoints(transfer)
      .sort((a, b) => a - b)
      .at(-1);
    if (checkpoint !== undefined) addon.awaitSave(transfer, checkpoint, isHeld);
    const { tokenBytes } = this.#format;
    const evictableBytes = isHeld ? 0 : keys.length * tokenBytes + this.#format.checkpointBytes(keys.length);
    let finish = (): void => {};
    const done = new Promise<void>((resolve) => {
      finish = resolve;
    });
    const save = { scope, keys, transfer, checkpoint, isHeld, evictableBytes, done, finish };
    this.#waiting.push(save);
    this.#queueBytes += queueBytesOf(save);
    this.#evictableBytes += evictableBytes;
    this.#mostOpen = Math.max(this.#mostOpen, addon.stats(this.#cache).sequences + 1);
    this.#startNext();
    this.#shed();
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

  #shed(): void {
    if (this.size <= BACKLOG + this.#mostOpen) return;
    if (this.#link.isHealthy && this.#queueBytes <= MOST_QUEUE_BYTES) return;
    const oldest = this.#waiting.findIndex(({ isHeld }) => !isHeld);
    if (oldest >= 0) this.#drop(this.#waiting.splice(oldest, 1), 'the queue of writes is full');
  }

  #startNext(): void {
    const { writes } = this.#link;
    // A store gets one save at a time until it has shown that it works.
    while (this.#running.size < (this.#link.isHealthy ? SAVES_AT_ONCE : 1)) {
      const save = this.#waiting.shift();
      if (save === undefined) return;
      if (writes.isOpen && !writes.claimTrial()) this.#drop([save], 'the store is down');
      else void this.#run(save);
    }
  }

  async #run(save: Save): Promise<void> {
    const link = this.#link;
    const records = new Records(link);
    this.#running.add(save);
    try {
      const shortfall = await this.#write(save, records);
      if (shortfall !== undefined) {
        link.stats.incomplete++;
        this.#lose(shortfall);
      }
    } catch (error) {
      this.#lose(error instanceof Error ? error.message : String(error));
      link.report('dropped', error);
    }
    link.writes.report(!records.failed);
    this.#running.delete(save);
    this.#end(save);
    // Each would otherwise wait for its own timeout. One fault alone may have been chance.
    if (records.failed && link.faultsInARow > 1)
      this.#drop(this.#waiting.splice(0), 'the store has just failed');
    this.#startNext();
  }

  /** Resolves to why the store does not have all of the sequence, if it does not. */
  async #write({ scope, keys, transfer, checkpoint }: Save, records: Records): Promise<string | undefined> {
    const room = LARGEST_SHARE * (this.#link.store.maxBytes ?? Number.POSITIVE_INFINITY);
    const { length, checkpointRoom } = planSave(this.#format, transfer, keys.length, room);
    const path = new StoredPath(this.#format, records, scope, keys.subarray(0, length));
    const attempt = () => new Saver(this.#link, path, transfer, checkpointRoom).run(checkpoint);
    let outcome = await attempt();
    if (outcome === 'stale') outcome = await attempt();
    if (records.failure !== undefined) return `the store failed: ${records.failure}`;
    if (length < keys.length) return 'the store is too small';
    return outcome === 'whole' ? undefined : 'the cache or the store evicted a part first';
  }

  #drop(saves: Save[], reason: string): void {
    for (const save of saves) {
      this.#lose(reason);
      this.#link.report('dropped', new Error(`a sequence was not saved: ${reason}`));
      this.#end(save);
    }
  }

  #lose(reason: string): void {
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
