// Continuous batching: which requests run. Before each forward pass it admits waiting ones, and preempts if the
// cache has no room.
import { setImmediate } from 'node:timers/promises';
import { type KvCache, PagewiseError, type Sequence } from '../index.js';
import { Batches, type JobRow } from './batch.js';
import { CommonPrefixes } from './common-prefixes.js';
import { type Drafting, Speculation } from './drafts/drafting.js';
import type { Engine } from './engine.js';
import type { Grammars } from './grammar.js';
import { IdleWork } from './idle-work.js';
import { Job } from './job.js';
import { type Outcome, runPass } from './pass.js';
import type { Event, Expected, ModelStats, Report, Request } from './protocol.js';
import { serializeError } from './rpc.js';
import { StoreWork } from './store-work.js';
import { Turns } from './turns.js';

/** A request is admitted only if it and every running one would have room for this many more tokens. */
const HEADROOM_TOKENS = 16;
/**
 * A request waits for another to compute a shared prefix of this length. A shorter one is quicker to compute
 * twice.
 */
const MIN_SHARED_TOKENS = 16;
/** Admission stops once the pending saves number this many times `maxSequences`. */
const SAVES_PER_SEQUENCE = 2;

interface Limits {
  chunkTokens: number;
  maxSequences: number;
  hasState: boolean;
  /** The cache bytes that one sequence of this length needs. */
  bytesFor(tokens: number): number;
}

export class Scheduler {
  readonly #cache: KvCache;
  readonly #engine: Engine;
  readonly #grammars: Grammars;
  readonly #limits: Limits;
  readonly #report: (report: Report) => void;
  readonly #drafting: Drafting;
  readonly #batches: Batches;
  readonly #store: StoreWork;
  readonly #idle: IdleWork;
  #waiting: Job[] = [];
  /** In order of admission. */
  readonly #running = new Map<Job, Sequence>();
  readonly #common = new CommonPrefixes();
  readonly #turns = new Turns();
  /** Jobs whose tokens nobody reads. They give up their slots, and their pages stay cached. */
  readonly #paused = new Set<Job>();
  /** Every job that has not ended, by its id. */
  readonly #jobs = new Map<number, Job>();
  #events: Event[] = [];
  #working: Promise<void> | undefined;
  /**
   * Set from a preemption until a request ends, since admitting one sooner would only cause another preemption.
   */
  #admissionPaused = false;
  readonly #counts = { preemptions: 0, steps: 0, generatedTokens: 0, draftedTokens: 0, acceptedTokens: 0 };

  constructor(
    engine: Engine,
    grammars: Grammars,
    limits: Limits,
    report: (report: Report) => void,
    drafting: Drafting = new Speculation(engine, grammars, limits.hasState),
  ) {
    this.#cache = engine.cache;
    this.#engine = engine;
    this.#grammars = grammars;
    this.#limits = limits;
    this.#report = report;
    this.#drafting = drafting;
    this.#batches = new Batches(engine, drafting, limits.chunkTokens);
    this.#store = new StoreWork(engine.cache, {
      nextInLine: (jobs) => {
        // Jobs that have run before and wait for another slot are left out, or they could keep new ones from ever being
        // prefetched.
        const prefetched = this.#waiting.filter((job) => job.openedLength === 0);
        return this.#turns.ordered([...prefetched, ...jobs]).slice(0, limits.maxSequences);
      },
      hasRoom: (job) => this.#hasRoom(job, 0),
      enqueue: (job) => {
        this.#waiting.push(job);
        this.#wake();
      },
      // The main thread holds the process open until it hears that nothing is left to write.
      saved: () => void this.flushStore(),
    });
    this.#idle = new IdleWork(engine, limits.maxSequences, (sequence) => {
      // Not `saveAndClose`, which would hold the pages until they are saved and so could make a request wait.
      sequence.close();
      void this.flushStore();
    });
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
    this.#idle.arrived(request);
    this.#accept(job);
  }

  expect(expected: Expected): void {
    this.#idle.add(
      expected,
      Array.from(this.#jobs.values(), ({ request }) => request),
    );
    this.#wake();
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
      this.#wake();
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
    this.#wake();
  }

  /** Cancels everything, and resolves once nothing runs. */
  async drain(): Promise<void> {
    this.#idle.clear();
    for (const id of this.#jobs.keys()) this.cancel(id);
    await this.#working;
  }

  #accept(job: Job): void {
    this.#store.add(job);
    this.#sendReport();
  }

  get #isBusy(): boolean {
    return this.#waiting.length + this.#running.size > 0;
  }

  /** Idle work runs only if every job is paused. So it also waits for a job whose prompt is being prefetched. */
  get #hasIdleWork(): boolean {
    return this.#idle.hasWork && this.#jobs.size === this.#paused.size;
  }

  #wake(): void {
    if (this.#isBusy || this.#hasIdleWork) this.#working ??= this.#work();
  }

  async #work(): Promise<void> {
    // Lets the requests that were sent together arrive, so that they start together.
    await setImmediate();
    while (this.#isBusy || this.#hasIdleWork) {
      const started = performance.now();
      if (this.#isBusy) await this.#serve();
      else if (await this.#idle.pass()) this.#counts.steps++;
      this.#sendReport();
      if (!this.#engine.yields) {
        await setImmediate();
        await this.#store.catchUp(performance.now() - started);
      }
      if (!this.#hasIdleWork && this.#idle.giveWay()) this.#sendReport();
    }
    this.#working = undefined;
  }

  async #serve(): Promise<void> {
    this.#releaseStopped();
    this.#admit();
    const rows = this.#buildBatch();
    if (this.#events.length > 0) this.#sendReport();
    if (rows.length === 0 && this.#isBusy) await this.#store.anySaved();
    await this.#pass(rows);
    this.#releaseStopped();
  }

  #releaseStopped(): void {
    for (const job of this.#running.keys()) {
      if (job.cancelled) this.#end(job, { kind: 'ended', id: job.request.id });
      else if (this.#paused.has(job)) this.#release(job);
    }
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
    if (job.openedLength === 0)
      this.#events.push({ kind: 'opened', id: job.request.id, reuse: sequence.reuse });
    job.openedLength = job.tokens.length;
  }

  #admit(): void {
    const { maxSequences } = this.#limits;
    for (const job of this.#turns.ordered(this.#waiting)) {
      if (this.#store.saves >= SAVES_PER_SEQUENCE * maxSequences) return;
      const isFull = () => this.#admissionPaused || this.#running.size >= maxSequences;
      if (isFull() && !this.#turns.overItsShare(job) && !this.#turns.pastItsTurn(job)) return;
      const shared = this.#sharedWithRunning(job);
      if (shared === undefined) continue;
      while (isFull() || (this.#running.size + this.#store.saves > 0 && !this.#hasRoom(job, shared))) {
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

  /**
   * A running job that should give its slot to `job`. There is none unless the cache can keep the tokens of every job
   * that has given up its slot, since those would otherwise be computed again.
   */
  #endOfTurn(job: Job, shared: number): Job | undefined {
    const leaving = this.#admissionPaused ? undefined : this.#turns.pastItsTurn(job);
    if (!leaving) return undefined;
    const resting = this.#waiting.filter((other) => other.openedLength > 0 && other !== job);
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

  /** If a pending save is about to free room, the batch is empty and nothing is preempted. */
  #buildBatch(): JobRow[] {
    for (;;) {
      const rows = this.#batches.build(this.#running);
      if (rows || this.#store.saves > 0) return rows ?? [];
      this.#preemptNewest();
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

  async #pass(rows: readonly JobRow[]): Promise<void> {
    const [first, second] = rows;
    if (!first) return;
    if (!second || this.#engine.unpackedBecause === undefined) {
      try {
        return this.#advance(rows, await runPass(this.#engine, rows, this.#limits.hasState));
      } catch (error) {
        if (!second) return this.#fail(first.job, error);
      }
    }
    // Rows run one at a time if the engine cannot batch, and after a batch has failed, so that only the request at
    // fault fails.
    for (const row of rows) await this.#pass([row]);
  }

  #advance(rows: readonly JobRow[], { events, acceptedTokens, ms }: Outcome): void {
    this.#counts.steps++;
    this.#counts.acceptedTokens += acceptedTokens;
    if (ms !== undefined && rows.every(({ isDecoding }) => isDecoding))
      this.#drafting.record(
        rows.map(({ tokens }) => tokens.length),
        ms,
      );
    for (const [place, { job, drafted }] of rows.entries()) {
      this.#counts.draftedTokens += drafted.length;
      for (const event of events[place] ?? []) {
        if (event.kind === 'token') this.#counts.generatedTokens++;
        if (event.kind === 'ended') this.#end(job, event);
        else this.#events.push(event);
      }
    }
  }

  #release(job: Job): void {
    this.#store.remove(job);
    const sequence = this.#running.get(job);
    if (sequence) this.#store.close(sequence);
    this.#turns.end(job);
    if (this.#running.delete(job)) this.#admissionPaused = false;
    else this.#waiting = this.#waiting.filter((other) => other !== job);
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
    this.#store.startPrefetches();
    this.#report({ events: this.#events, stats: this.stats() });
    this.#events = [];
  }
}
