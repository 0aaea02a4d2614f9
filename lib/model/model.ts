import { PagewiseError, type Reuse, type Tokens } from '../index.js';
import { waitAtMost } from '../store/concurrency.js';
import { type FlushOptions, toFlushOptions } from '../store/options.js';
import type { Store } from '../store/store.js';
import { BoundStore } from './bound-store.js';
import type {
  CallerCalls,
  DraftCounts,
  Event,
  Expected,
  FinishReason,
  Host,
  Loaded,
  ModelInfo,
  ModelStats,
  Report,
  TokenizerCalls,
  WorkerCalls,
} from './protocol.js';
import {
  type CheckedRequest,
  type GenerateOptions,
  type RequestOptions,
  toGenerateRequest,
  toLogitsRequest,
} from './requests.js';
import { connect, deserializeError, type Remote } from './rpc.js';
import type { Logprobs } from './sampler.js';
import type { CheckedOptions } from './settings.js';
import { Tokenizer } from './tokenizer.js';

/** A request with this many unread tokens is paused, until they have all been read. */
const MAX_UNREAD = 256;
/** How long a load waits for its store to say whose the `modelId` is. A slower one is asked at its first use. */
const ADOPTION_MS = 2000;

/** Token ids as they are generated. The request starts, or is refused, with the first `next`. */
export interface Generation extends AsyncIterableIterator<number>, Readonly<DraftCounts> {
  /** What the cache had of the prompt. It is there by the first token. */
  readonly reuse: Reuse | undefined;
  /** How many of the prompt's tokens are in the cache so far. */
  readonly prefilled: number;
  /** Of the token just read, if the request asked for `logprobs`. */
  readonly logprobs: Logprobs | undefined;
  /** There once the last token has been read. */
  readonly finishReason: FinishReason | undefined;
}

/** A request's events that have not been read yet. */
class Inbox {
  readonly events: Event[] = [];
  readonly group: number;
  isPaused = false;
  wake = (): void => {};

  constructor(group: number) {
    this.group = group;
  }

  changed(): Promise<void> {
    return new Promise((resolve) => {
      this.wake = resolve;
    });
  }
}

/** A decoder with its cache, on a thread or in a process of its own. Its calls may overlap. */
export class Model implements AsyncDisposable {
  readonly info: ModelInfo;
  /** The tokenizer in the model's file. An ONNX file has none, so it needs the option `tokenizer`. */
  readonly tokenizer: Tokenizer | undefined;
  /** Resolves once the model has closed or died, with the error that calls now get. */
  readonly stopped: Promise<PagewiseError>;
  readonly #host: Host;
  readonly #worker: Remote<WorkerCalls>;
  readonly #maxPending: number;
  /** The requests that the worker has not ended yet. */
  readonly #pending = new Map<number, Inbox>();
  /** The groups that the queue has taken, by the objects that their callers name them with. */
  readonly #groups = new WeakMap<object, number>();
  #callsInFlight = 0;
  #stats: ModelStats;
  #nextId = 0;
  #closed: PagewiseError | undefined;

  /** @internal */
  constructor({ host, worker, served }: Connection, { info, stats, vocabulary }: Loaded, maxPending: number) {
    this.info = info;
    const tokenizer = connect<TokenizerCalls>(host.tokenizer, {}, host.exited);
    this.tokenizer =
      vocabulary && new Tokenizer(vocabulary, (...given) => this.#ask(() => tokenizer.encode(...given)));
    this.#host = host;
    this.#worker = worker;
    this.#stats = stats;
    this.#maxPending = maxPending;
    served.report = (report) => this.#receive(report);
    this.stopped = host.exited.then((error) => {
      this.#closed ??= error;
      for (const inbox of this.#pending.values()) inbox.wake();
      this.#pending.clear();
      return this.#closed;
    });
    this.#updateKeepAlive();
  }

  /** Continues the tokens. Leaving the loop, or aborting `signal`, frees the request. */
  generate(tokens: Tokens, options: GenerateOptions = {}): Generation {
    return this.generateIn({}, tokens, options);
  }

  /** @internal Requests with the same `group` take one place in the queue, and one share of the slots. */
  generateIn(group: object, tokens: Tokens, options: GenerateOptions): Generation {
    // The arguments are copied now, and what is wrong with them is thrown by the first `next`.
    const request = (async () => toGenerateRequest(tokens, options, this.info))();
    request.catch(() => {});
    const start = async () => this.#run(await request, group);
    const progress: {
      -readonly [Name in Exclude<keyof Generation, keyof AsyncIterableIterator<number>>]: Generation[Name];
    } = {
      draftedTokens: 0,
      acceptedTokens: 0,
      reuse: undefined,
      prefilled: 0,
      logprobs: undefined,
      finishReason: undefined,
    };
    async function* iterate(): AsyncIterableIterator<number> {
      const { length } = (await request).prompt;
      for await (const event of await start()) {
        if (event.kind === 'opened') generation.reuse = event.reuse;
        generation.prefilled =
          event.kind === 'opened'
            ? event.reuse.reused + event.reuse.shifted
            : event.kind === 'progress'
              ? event.length
              : length;
        if ('drafts' in event) Object.assign(generation, event.drafts);
        if (event.kind === 'ended') generation.finishReason = event.reason;
        if (event.kind !== 'token') continue;
        generation.logprobs = event.logprobs;
        yield event.token;
      }
    }
    const generation = Object.assign(iterate(), progress);
    return generation;
  }

  /** @internal Has the tokens computed when the model is idle. */
  expect(expected: Expected): void {
    if (!this.#closed) void this.#worker.expect.asEvent(expected);
  }

  /** The last token's logits. */
  async logits(tokens: Tokens, options: RequestOptions = {}): Promise<Float32Array> {
    for await (const event of this.#run(toLogitsRequest(tokens, options, this.info), {})) {
      if (event.kind === 'ended' && event.logits) return event.logits;
    }
    throw new PagewiseError('ABORTED', 'the request ended without logits');
  }

  /** As of the latest forward pass or ended request. */
  stats(): ModelStats {
    return { ...this.#stats };
  }

  /** Resolves when the requests that have ended are in the store, or have been given up. */
  async flush(options: FlushOptions = {}): Promise<void> {
    const { strict } = toFlushOptions(options);
    await this.#ask(() => this.#worker.flush(strict));
  }

  /** Fails the pending requests with `CLOSED`, flushes, and resolves once the worker and its memory are gone. */
  async close(): Promise<void> {
    if (!this.#closed) void this.#worker.close.asEvent();
    this.#closed ??= new PagewiseError('CLOSED', 'the model is closed');
    this.#updateKeepAlive();
    await this.stopped;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /**
   * Submits a request and yields its events. However the generator ends, it waits until the worker has freed
   * the request.
   */
  async *#run({ signal, ...request }: CheckedRequest, groupName: object): AsyncGenerator<Event> {
    const throwIfAborted = (): void => {
      if (!signal?.aborted) return;
      throw new PagewiseError('ABORTED', 'the request was aborted', { cause: signal.reason });
    };
    if (this.#closed) throw this.#closed;
    throwIfAborted();
    const id = this.#nextId++;
    if (!this.#groups.has(groupName)) {
      const { size } = new Set(Array.from(this.#pending.values(), ({ group }) => group));
      if (size >= this.#maxPending)
        throw new PagewiseError('BUSY', `the queue is full: ${size} requests are pending`);
      this.#groups.set(groupName, id);
    }

    const inbox = new Inbox(this.#groups.get(groupName) as number);
    this.#pending.set(id, inbox);
    this.#updateKeepAlive();
    const cancel = (): void => void this.#worker.cancel.asEvent(id);
    void this.#worker.submit.asEvent({ ...request, id, group: inbox.group });
    signal?.addEventListener('abort', cancel);
    try {
      for (;;) {
        if (inbox.events.length === 0) this.#pause(id, inbox, false);
        while (inbox.events.length === 0 && this.#pending.has(id)) await inbox.changed();
        throwIfAborted();
        const event = inbox.events.shift();
        if (event?.kind === 'ended' && event.error) throw deserializeError(event.error);
        // The request ended with no result and was not aborted, so the model has closed.
        if (!event || (event.kind === 'ended' && !event.reason && !event.logits)) throw this.#closed;
        yield event;
        if (event.kind === 'ended') return;
      }
    } finally {
      signal?.removeEventListener('abort', cancel);
      this.#pause(id, inbox, false);
      if (this.#pending.has(id)) cancel();
      while (this.#pending.has(id)) await inbox.changed();
    }
  }

  async #ask<Result>(call: () => Promise<Result>): Promise<Result> {
    if (this.#closed) throw this.#closed;
    this.#callsInFlight++;
    this.#updateKeepAlive();
    try {
      return await call();
    } catch (error) {
      throw this.#closed ?? error;
    } finally {
      this.#callsInFlight--;
      this.#updateKeepAlive();
    }
  }

  #pause(id: number, inbox: Inbox, isPaused: boolean): void {
    if (inbox.isPaused === isPaused) return;
    inbox.isPaused = isPaused;
    void this.#worker.pause.asEvent(id, isPaused);
    this.#updateKeepAlive();
  }

  #receive({ events, stats }: Report): void {
    this.#stats = stats;
    for (const event of events) {
      const inbox = this.#pending.get(event.id);
      if (!inbox) continue;
      inbox.events.push(event);
      inbox.wake();
      if (event.kind === 'ended') this.#pending.delete(event.id);
      else if (inbox.events.length >= MAX_UNREAD) this.#pause(event.id, inbox, true);
    }
    this.#updateKeepAlive();
  }

  /** An idle model does not keep the process alive, and nor does a request that nobody reads. */
  #updateKeepAlive(): void {
    const hasRequests = [...this.#pending.values()].some(({ isPaused }) => !isPaused);
    this.#host.keepAlive(
      Boolean(hasRequests || this.#callsInFlight || this.#stats.store?.queued || this.#closed),
    );
  }
}

interface Connection {
  host: Host;
  worker: Remote<WorkerCalls>;
  served: Partial<CallerCalls>;
}

function storeCalls(store: Store): Omit<CallerCalls, 'report'> {
  return {
    get: (key) => store.get(key),
    has: (key) => store.has(key),
    // The results of these two are dropped, since they may not be cloneable to another thread.
    set: async (key, record) => void (await store.set(key, record)),
    delete: async (key) => void (await store.delete(key)),
  };
}

/** Has the host's worker load the file. If that fails, the worker has gone by the time this rejects. */
export async function startModel(host: Host, path: string, options: CheckedOptions): Promise<Model> {
  const { maxQueue, store, ...settings } = options;
  const served: Connection['served'] = {};
  const worker = connect<WorkerCalls>(host.engine, served, host.exited);
  let loaded: Loaded;
  try {
    loaded = await worker.load({ ...settings, path, store: store && { maxBytes: store.maxBytes } });
  } catch (error) {
    void worker.close.asEvent();
    await host.exited;
    throw error;
  }
  const bound = store && loaded.binding && new BoundStore(store, loaded.binding);
  if (bound)
    await waitAtMost(
      ADOPTION_MS,
      bound.owns().catch(() => {}),
    );
  if (store) Object.assign(served, storeCalls(bound ?? store));
  return new Model({ host, worker, served }, loaded, settings.maxSequences + maxQueue);
}
