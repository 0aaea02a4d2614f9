import { once } from 'node:events';
import type { Worker } from 'node:worker_threads';
import { PagewiseError, type Reuse, type Tokens } from '../index.js';
import {
  type Command,
  type Event,
  type FinishReason,
  type Loaded,
  type ModelInfo,
  type ModelStats,
  type Report,
  receiveError,
} from './protocol.js';
import {
  type CheckedRequest,
  type GenerateOptions,
  type RequestOptions,
  toGenerateRequest,
  toLogitsRequest,
} from './requests.js';
import { type ModelOptions, toSettings } from './settings.js';
import { startWorker } from './thread.js';

/** Token ids as they are generated. The request starts, or is refused, with the first `next`. */
export interface Generation extends AsyncIterableIterator<number> {
  /** What the cache had of the prompt. It is there by the first token. */
  readonly reuse: Reuse | undefined;
  /** There once the last token has been read. */
  readonly finishReason: FinishReason | undefined;
}

/** A request's events that have not been read yet. */
class Inbox {
  readonly events: Event[] = [];
  /** Otherwise it is a flush, which takes no place in the queue. */
  isRequest = true;
  wake = (): void => {};

  changed(): Promise<void> {
    return new Promise((resolve) => {
      this.wake = resolve;
    });
  }
}

/** A decoder with its cache, on a thread of its own. Its calls may overlap. */
export class Model implements AsyncDisposable {
  readonly info: ModelInfo;
  readonly #worker: Worker;
  readonly #exited: Promise<unknown>;
  readonly #maxPending: number;
  /** The requests that the worker has not ended yet. */
  readonly #pending = new Map<number, Inbox>();
  #stats: ModelStats;
  #nextId = 0;
  #closed: PagewiseError | undefined;

  /** @internal */
  constructor(worker: Worker, info: ModelInfo, stats: ModelStats, maxPending: number) {
    this.info = info;
    this.#worker = worker;
    this.#stats = stats;
    this.#maxPending = maxPending;
    worker.on('message', (report: Report) => this.#receive(report));
    worker.on('error', (error) => {
      this.#closed = new PagewiseError('CLOSED', `the model's thread failed: ${error.message}`);
    });
    this.#exited = new Promise((resolve) => worker.once('exit', resolve)).then(() => {
      this.#closed ??= new PagewiseError('CLOSED', "the model's thread has exited");
      for (const inbox of this.#pending.values()) inbox.wake();
      this.#pending.clear();
    });
    this.#holdProcess();
  }

  /** Continues the tokens. Leaving the loop, or aborting `signal`, frees the request. */
  generate(tokens: Tokens, options: GenerateOptions = {}): Generation {
    // The arguments are copied now, and what is wrong with them is thrown by the first `next`.
    const request = (async () => toGenerateRequest(tokens, options, this.info))();
    request.catch(() => {});
    const start = async () => this.#run(await request);
    const progress: { reuse: Reuse | undefined; finishReason: FinishReason | undefined } = {
      reuse: undefined,
      finishReason: undefined,
    };
    async function* iterate(): AsyncIterableIterator<number> {
      for await (const event of await start()) {
        if (event.kind === 'opened') generation.reuse = event.reuse;
        else if (event.kind === 'token') yield event.token;
        else generation.finishReason = event.reason;
      }
    }
    const generation = Object.assign(iterate(), progress);
    return generation;
  }

  /** The last token's logits. */
  async logits(tokens: Tokens, options: RequestOptions = {}): Promise<Float32Array> {
    for await (const event of this.#run(toLogitsRequest(tokens, options, this.info))) {
      if (event.kind === 'ended' && event.logits) return event.logits;
    }
    throw new PagewiseError('ABORTED', 'the request ended without logits');
  }

  /** As of the latest forward pass or ended request. */
  stats(): ModelStats {
    return { ...this.#stats };
  }

  /** Resolves when the requests that have ended are in the store, or have been given up. */
  async flush(): Promise<void> {
    if (this.#closed) throw this.#closed;
    const { id, inbox } = this.#expectEvents();
    this.#send({ kind: 'flush', id });
    inbox.isRequest = false;
    while (this.#pending.has(id)) await inbox.changed();
  }

  /** Fails the pending requests with `CLOSED`, flushes, and resolves once the thread and its memory are gone. */
  async close(): Promise<void> {
    if (!this.#closed) this.#send({ kind: 'close' });
    this.#closed ??= new PagewiseError('CLOSED', 'the model is closed');
    this.#holdProcess();
    await this.#exited;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** However it ends, the worker has freed the request by then. */
  async *#run({ signal, ...request }: CheckedRequest): AsyncGenerator<Event> {
    const throwIfAborted = (): void => {
      if (!signal?.aborted) return;
      throw new PagewiseError('ABORTED', 'the request was aborted', { cause: signal.reason });
    };
    if (this.#closed) throw this.#closed;
    throwIfAborted();
    const requests = [...this.#pending.values()].filter(({ isRequest }) => isRequest).length;
    if (requests >= this.#maxPending) {
      throw new PagewiseError('BUSY', `the queue is full: ${requests} requests are pending`);
    }

    const { id, inbox } = this.#expectEvents();
    const cancel = (): void => this.#send({ kind: 'cancel', id });
    this.#send({ kind: 'submit', request: { ...request, id } });
    signal?.addEventListener('abort', cancel);
    try {
      for (;;) {
        while (inbox.events.length === 0 && this.#pending.has(id)) await inbox.changed();
        throwIfAborted();
        const event = inbox.events.shift();
        if (event?.kind === 'ended' && event.error) throw receiveError(event.error);
        // An end without a result that nobody here asked for comes from closing.
        if (!event || (event.kind === 'ended' && !event.reason && !event.logits)) throw this.#closed;
        yield event;
        if (event.kind === 'ended') return;
      }
    } finally {
      signal?.removeEventListener('abort', cancel);
      if (this.#pending.has(id)) cancel();
      while (this.#pending.has(id)) await inbox.changed();
    }
  }

  #expectEvents(): { id: number; inbox: Inbox } {
    const [id, inbox] = [this.#nextId++, new Inbox()];
    this.#pending.set(id, inbox);
    this.#holdProcess();
    return { id, inbox };
  }

  #receive({ events, stats }: Report): void {
    this.#stats = stats;
    for (const event of events) {
      const inbox = this.#pending.get(event.id);
      inbox?.events.push(event);
      inbox?.wake();
      if (event.kind === 'ended') this.#pending.delete(event.id);
    }
    this.#holdProcess();
  }

  #send(command: Command): void {
    if (!this.#closed) this.#worker.postMessage(command);
  }

  /** An idle model does not keep the process alive. */
  #holdProcess(): void {
    if (this.#pending.size > 0 || this.#stats.store?.queued || this.#closed) this.#worker.ref();
    else this.#worker.unref();
  }
}

/**
 * Loads an ONNX decoder from a file, or from a folder with a model.onnx. A graph that it does not understand
 * is refused with `UNSUPPORTED`, naming the node.
 */
export async function loadModel(path: string | URL, options: ModelOptions = {}): Promise<Model> {
  const { maxQueue, ...settings } = toSettings(path, options);
  const worker = startWorker(settings);
  const [loaded] = (await once(worker, 'message')) as [Loaded];
  if ('error' in loaded) throw receiveError(loaded.error);
  return new Model(worker, loaded.info, loaded.stats, settings.maxSequences + maxQueue);
}
