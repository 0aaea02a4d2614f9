// Continuous batching with chunked prefill. Before each forward pass it admits waiting requests, divides the
// token budget among the running ones, and preempts if the cache has no room.
import { setImmediate, setTimeout } from 'node:timers/promises';
import { type KvCache, PagewiseError, type Sequence } from '../index.js';
import { CommonPrefixes } from './common-prefixes.js';
import type { Engine, ForwardRow } from './engine.js';
import type { Grammars } from './grammar.js';
import { Job } from './job.js';
import type { Event, ModelStats, Report, Request } from './protocol.js';
import { serializeError } from './rpc.js';
import { Turns } from './turns.js';

/** A request is admitted only if it and every running one would have room for this many more tokens. */
const HEADROOM_TOKENS = 16;
/**
 * A request waits for another to compute a shared prefix of this length. A shorter one is quicker to compute
 * twice.
 */
const MIN_SHARED_TOKENS = 16;
/** After a pass that blocked the event loop, a busy store gets this share of the pass's time for its calls. */
const STORE_SHARE = 0.1;
/** Admission stops once the pending saves number this many times `maxSequences`. */
const SAVES_PER_SEQUENCE = 2;

interface Limits {
  chunkTokens: number;
  maxSequences: number;
  hasState: boolean;
  /** The cache bytes that one sequence of this length needs. */
  bytesFor(tokens: number): number;
}

interface Row extends ForwardRow {
  job: Job;
}

export class Scheduler {
  readonly #cache: KvCache;
  readonly #engine: Engine;
  readonly #grammars: Grammars;
  readonly #limits: Limits;
  readonly #report: (report: Report) => void;
  readonly #hasStore: boolean;
  /** Jobs whose prompts are to be prefetched from the store, each with whether its prefetch has started. */
  readonly #prefetching = new Map<Job, boolean>();
  #waiting: Job[] = [];
  /** In order of admission. */
  readonly #running = new Map<Job, Sequence>();
  readonly #common = new CommonPrefixes();
  readonly #turns = new Turns();
  /** Jobs whose tokens nobody reads. They give up their slots, and their pages stay cached. */
  readonly #paused = new Set<Job>();
  /** Every job that has not ended, by its id. */
  readonly #jobs = new Map<number, Job>();
  /** Sequences that have closed, and keep their pages until the store has them. */
  readonly #saving = new Set<Promise<void>>();
  #events: Event[] = [];
  #working: Promise<void> | undefined;
  /**
   * Set from a preemption until a request ends, since admitting one sooner would only cause another preemption.
   */
  #admissionPaused = false;
  readonly #counts = { preemptions: 0, steps: 0, generatedTokens: 0 };

  constructor(engine: Engine, grammars: Grammars, limits: Limits, report: (report: Report) => void) {
    this.#cache = engine.cache;
    this.#engine = engine;
    this.#grammars = grammars;
    this.#limits = limits;
    this.#report = report;
    this.#hasStore = engine.cache.stats().store !== undefined;
  }

  stats(): ModelStats {
    return {
      ...this.#cache.stats(),
      ...this.#counts,
      running: this.#running.size,
      waiting: this.#jobs.size - this.#running.size,
    };
  }

  submit(request: Request): void {
    const job = new Job(request, this.#grammars);
    this.#jobs.set(request.id, job);
    this.#accept(job);
  }

  /** Waits for the pending saves and then sends a report. */
  async flushStore(strict = false): Promise<void> {
    await this.#cache.flush({ strict }).finally(() => this.#sendReport());
  }

  /** A running request pauses after the current pass. */
  pause(id: number, isPaused: boolean): void {
    const job = this.#jobs.get(id);
    if (!job) return;
    if (isPaused) this.#paused.add(job);
    if (this.#running.has(job)) {
      if (!isPaused) this.#paused.delete(job);
    } else if (isPaused) {
      this.#release(job);
    } else if (this.#paused.delete(job)) {
      this.#accept(job);
    }
  }

  /**
   * A running request ends after the current pass, since closing its sequence would abort the step for the
   * whole batch.
   */
  cancel(id: number): void {
    const job = this.#jobs.get(id);
    if (!job) return;
    job.cancelled = true;
    if (this.#running.has(job)) return;
    this.#end(job, { kind: 'ended', id });
    this.#sendReport();
  }

  /** Cancels everything, and resolves once nothing runs. */
  async drain(): Promise<void> {
    for (const id of this.#jobs.keys()) this.cancel(id);
    await this.#working;
  }

  #accept(job: Job): void {
    if (this.#hasStore) this.#prefetching.set(job, false);
    else this.#enqueue(job);
    this.#sendReport();
  }

  /**
   * Starts prefetches only for the jobs that are next in line. More would evict each other's pages before they
   * open. Those that rest between turns do not count, since there may always be some.
   */
  #prefetchNext(): void {
    if (this.#prefetching.size === 0) return;
    const prefetched = this.#waiting.filter((job) => !job.wasOpened);
    const next = this.#turns.ordered([...prefetched, ...this.#prefetching.keys()]);
    for (const job of next.slice(0, this.#limits.maxSequences))
      if (this.#prefetching.get(job) === false) void this.#prefetch(job);
  }

  async #prefetch(job: Job): Promise<void> {
    this.#prefetching.set(job, true);
    // Pending saves hold pages, so wait for them if the prefetched prompt would not fit otherwise.
    if (this.#saving.size > 0 && !this.#hasRoom(job, 0)) await Promise.all(this.#saving);
    // `prefetch` rejects only for bad arguments, and `open` will report those.
    await this.#cache.prefetch(job.tokens, job.request.open).catch(() => 0);
    if (this.#prefetching.delete(job)) this.#enqueue(job);
  }

  #enqueue(job: Job): void {
    this.#waiting.push(job);
    this.#working ??= this.#work();
  }

  async #work(): Promise<void> {
    // Lets the requests that were sent together arrive, so that they start together.
    await setImmediate();
    while (this.#waiting.length + this.#running.size > 0) {
      this.#releaseStopped();
      this.#admit();
      const rows = this.#buildBatch(this.#budgetTokens());
      if (this.#events.length > 0) this.#sendReport();
      const isHeldUp = rows.length === 0 && this.#waiting.length + this.#running.size > 0;
      if (isHeldUp && this.#saving.size > 0) await Promise.race(this.#saving);
      const started = performance.now();
      await this.#pass(rows);
      this.#releaseStopped();
      this.#sendReport();
      if (!this.#engine.yields) await this.#yieldAfter(performance.now() - started);
    }
    this.#working = undefined;
  }

  #releaseStopped(): void {
    for (const job of this.#running.keys()) {
      if (job.cancelled) this.#end(job, { kind: 'ended', id: job.request.id });
      else if (this.#paused.has(job)) this.#release(job);
    }
  }

  /**
   * Yields to the event loop, so that commands arrive. A prefetch or a save is many store calls in a row, and
   * each would otherwise wait for a whole pass, so a busy store gets some more time.
   */
  async #yieldAfter(passMs: number): Promise<void> {
    await setImmediate();
    const until = performance.now() + STORE_SHARE * passMs;
    const storeIsBusy = () => this.#prefetching.size > 0 || this.#cache.stats().store?.queued;
    while (this.#hasStore && performance.now() + 1 < until && storeIsBusy()) await setTimeout(1);
  }

  /** Opens the job's sequence, when it is first admitted and again after each preemption. */
  #open(job: Job): void {
    const { open } = job.request;
    // A recurrent model resumes only at a checkpoint, so ask for one wherever a waiting prompt branches off
    // this one.
    const branches = this.#waiting
      .map((other) => (other === job ? 0 : this.#common.between(job, other)))
      .filter((common) => common >= MIN_SHARED_TOKENS && common < job.tokens.length);
    const checkpoints = [...Array.from(open.checkpoints ?? []), ...branches];
    const sequence = this.#cache.open(job.tokens, this.#limits.hasState ? { ...open, checkpoints } : open);
    this.#waiting = this.#waiting.filter((other) => other !== job);
    this.#running.set(job, sequence);
    this.#turns.begin(job);
    if (!job.wasOpened) this.#events.push({ kind: 'opened', id: job.request.id, reuse: sequence.reuse });
    job.wasOpened = true;
  }

  #admit(): void {
    const { maxSequences } = this.#limits;
    for (const job of this.#turns.ordered(this.#waiting)) {
      if (this.#saving.size >= SAVES_PER_SEQUENCE * maxSequences) return;
      const isFull = () => this.#admissionPaused || this.#running.size >= maxSequences;
      if (isFull() && !this.#turns.overItsShare(job) && !this.#turns.pastItsTurn(job)) return;
      const shared = this.#sharedWithRunning(job);
      if (shared === undefined) continue;
      while (isFull() || (this.#running.size + this.#saving.size > 0 && !this.#hasRoom(job, shared))) {
        const leaving = this.#turns.overItsShare(job) ?? this.#endOfTurn(job, shared);
        // Later requests may not overtake one that waits for room, or a long prompt could wait for ever.
        if (!leaving) return;
        this.#release(leaving);
        this.#waiting.push(leaving);
        this.#counts.preemptions++;
      }
      try {
        this.#open(job);
      } catch (error) {
        this.#fail(job, error);
      }
    }
  }

  /**
   * How many of the job's tokens a running one has too. Undefined while one is still computing those, such as a
   * system prompt.
   */
  #sharedWithRunning(job: Job): number | undefined {
    let shared = 0;
    for (const [other, sequence] of this.#running) {
      const common = this.#common.between(job, other);
      if (common >= MIN_SHARED_TOKENS && common > sequence.length) return undefined;
      shared = Math.max(shared, common);
    }
    return shared;
  }

  /** Turns are taken only while the cache can keep all who have had one, or they would be computed again. */
  #endOfTurn(job: Job, shared: number): Job | undefined {
    const leaving = this.#admissionPaused ? undefined : this.#turns.pastItsTurn(job);
    if (!leaving) return undefined;
    const resting = this.#waiting.filter((other) => other.wasOpened && other !== job);
    const keptBytes = resting.reduce((sum, { tokens }) => sum + this.#limits.bytesFor(tokens.length), 0);
    return this.#hasRoom(job, shared, keptBytes) ? leaving : undefined;
  }

  #hasRoom(job: Job, shared: number, keptBytes = 0): boolean {
    const { bytesFor } = this.#limits;
    const growth = (from: number, { tokens }: Job) =>
      bytesFor(tokens.length + HEADROOM_TOKENS) - bytesFor(from);
    const { maxBytes, liveBytes } = this.#cache.stats();
    let needed = liveBytes + keptBytes + bytesFor(1) + growth(shared, job);
    for (const [other, sequence] of this.#running) needed += growth(sequence.length, other);
    return needed <= maxBytes;
  }

  /**
   * How many tokens each request may add in the next pass. A decoding request always gets its one token.
   * Prefills share the chunk, shortest first so that none waits behind a long one, but half of it is reserved
   * for the oldest so that it cannot starve.
   */
  #budgetTokens(): Map<Job, number> {
    const lacking = Array.from(this.#running, ([job, { length }]) => ({
      job,
      count: job.tokens.length - length,
    }));
    const budgets = new Map(lacking.filter(({ count }) => count === 1).map(({ job }) => [job, 1]));
    const prompts = lacking.filter(({ count }) => count > 1);
    let left = Math.min(this.#limits.chunkTokens, this.#engine.stepTokens - budgets.size);
    const [oldest] = prompts;
    let reserved = Math.min(Math.ceil(left / 2), oldest?.count ?? 0);
    for (const prompt of prompts.sort((a, b) => a.count - b.count)) {
      if (prompt === oldest) reserved = 0;
      const budget = Math.min(prompt.count, left - reserved);
      if (budget > 0) budgets.set(prompt.job, budget);
      left -= budget;
    }
    return budgets;
  }

  /**
   * Builds a batch that the cache has room for. First the chunks shrink, and then the newest request is
   * preempted. If a pending save is about to free room, it returns an empty batch instead of preempting.
   */
  #buildBatch(budgets: Map<Job, number>): Row[] {
    for (let maxTokens = this.#limits.chunkTokens; ; ) {
      const rows = [...this.#running].flatMap(([job, sequence]) => {
        const budget = budgets.get(job);
        if (budget === undefined) return [];
        const tokens = job.nextTokens(sequence, Math.min(budget, maxTokens));
        return [
          { job, sequence, tokens, wantsLogits: sequence.length + tokens.length === job.tokens.length },
        ];
      });
      if (rows.length === 0) return rows;
      if (this.#cache.fits(rows.map(({ sequence, tokens }) => ({ sequence, tokens })))) return rows;
      const longest = Math.max(...rows.map(({ tokens }) => tokens.length));
      if (longest > 1) {
        maxTokens = longest >> 1;
      } else if (this.#saving.size > 0) {
        return [];
      } else {
        this.#preemptNewest();
        maxTokens = this.#limits.chunkTokens;
      }
    }
  }

  #preemptNewest(): void {
    const job = [...this.#running.keys()].at(-1);
    if (!job) return;
    if (this.#running.size === 1) {
      this.#fail(
        job,
        new PagewiseError('CACHE_FULL', 'the request does not fit in the cache even by itself'),
      );
      return;
    }
    this.#release(job);
    this.#waiting.unshift(job);
    this.#admissionPaused = true;
    this.#counts.preemptions++;
  }

  async #pass(rows: readonly Row[]): Promise<void> {
    const [first, second] = rows;
    if (!first) return;
    if (!second || this.#engine.unpackedBecause === undefined) {
      try {
        const logits = await this.#engine.run(rows, () => rows.every(({ job }) => job.cancelled));
        this.#counts.steps++;
        for (const row of rows) this.#advance(row, logits.get(row));
        return;
      } catch (error) {
        if (!second) return this.#fail(first.job, error);
      }
    }
    // One row at a time: either the engine cannot batch, or the batch failed and only the request at fault
    // should.
    for (const row of rows) await this.#pass([row]);
  }

  #advance({ job, sequence: { length } }: Row, logits: Float32Array | undefined): void {
    const { id, prompt } = job.request;
    if (length < prompt.length && job.tokens.length === prompt.length)
      this.#events.push({ kind: 'progress', id, length });
    if (!logits || job.cancelled) return;
    try {
      for (const event of job.advance(logits)) {
        if (event.kind === 'ended') {
          this.#end(job, event);
        } else {
          this.#events.push(event);
          this.#counts.generatedTokens++;
        }
      }
    } catch (error) {
      this.#fail(job, error);
    }
  }

  #release(job: Job): void {
    this.#prefetching.delete(job);
    const sequence = this.#running.get(job);
    if (sequence && this.#hasStore) this.#save(sequence);
    else sequence?.close();
    this.#turns.end(job);
    if (this.#running.delete(job)) this.#admissionPaused = false;
    else this.#waiting = this.#waiting.filter((other) => other !== job);
  }

  #save(sequence: Sequence): void {
    const saved = sequence
      .saveAndClose()
      .catch(() => sequence.close())
      .then(() => {
        this.#saving.delete(saved);
        // The main thread holds the process open until it hears that nothing is left to write.
        void this.flushStore();
      });
    this.#saving.add(saved);
  }

  #end(job: Job, event: Event): void {
    job.close();
    this.#jobs.delete(job.request.id);
    this.#paused.delete(job);
    this.#release(job);
    this.#events.push(event);
  }

  #fail(job: Job, error: unknown): void {
    this.#end(job, { kind: 'ended', id: job.request.id, error: serializeError(error) });
  }

  #sendReport(): void {
    this.#prefetchNext();
    this.#report({ events: this.#events, stats: this.stats() });
    this.#events = [];
  }
}
