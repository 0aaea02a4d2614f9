import { PagewiseError, type Reuse, type Tokens } from '../index.js';
import { type FlushOptions, toFlushOptions } from '../store/options.js';
import {
  type Command,
  deserializeError,
  type Event,
  type FinishReason,
  type Host,
  type Loaded,
  type LoadFailed,
  type ModelInfo,
  type ModelStats,
  type Report,
} from './protocol.js';
import {
  type CheckedRequest,
  type GenerateOptions,
  type RequestOptions,
  toGenerateRequest,
  toLogitsRequest,
} from './requests.js';
import type { Logprobs } from './sampler.js';
import type { CheckedOptions } from './settings.js';
import { answerStoreCalls } from './store-bridge.js';
import { Tokenizer } from './tokenizer.js';

/** Token ids as they are generated. The request starts, or is refused, with the first `next`. */
export interface Generation extends AsyncIterableIterator<number> {
  /** What the cache had of the prompt. It is there by the first token. */
  readonly reuse: Reuse | undefined;
  /** Of the token just read, if the request asked for `logprobs`. */
  readonly logprobs: Logprobs | undefined;
  /** There once the last token has been read. */
  readonly finishReason: FinishReason | undefined;
}

/** A request's events that have not been read yet. */
class Inbox {
  readonly events: Event[] = [];
  /** False for a flush or a text to encode, which do not count against the queue's limit. */
  isRequest = true;
  wake = (): void => {};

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
  readonly #host: Host;
  readonly #exited: Promise<unknown>;
  readonly #maxPending: number;
  /** The requests that the worker has not ended yet. */
  readonly #pending = new Map<number, Inbox>();
  #stats: ModelStats;
  #nextId = 0;
  #closed: PagewiseError | undefined;

  /** @internal */
  constructor(host: Host, { info, stats, vocabulary }: Loaded, maxPending: number) {
    this.info = info;
    this.tokenizer =
      vocabulary &&
      new Tokenizer(vocabulary, async (text, options) => {
        const { encoded } = await this.#ask((id) => ({ kind: 'encode', id, text, options }));
        return encoded as Int32Array;
      });
    this.#host = host;
    this.#stats = stats;
    this.#maxPending = maxPending;
    host.listen((message) => message.kind === 'report' && this.#receive(message));
    this.#exited = host.exited.then((error) => {
      this.#closed ??= error;
      for (const inbox of this.#pending.values()) inbox.wake();
      this.#pending.clear();
    });
    this.#updateKeepAlive();
  }

  /** Continues the tokens. Leaving the loop, or aborting `signal`, frees the request. */
  generate(tokens: Tokens, options: GenerateOptions = {}): Generation {
    // The arguments are copied now, and what is wrong with them is thrown by the first `next`.
    const request = (async () => toGenerateRequest(tokens, options, this.info))();
    request.catch(() => {});
    const start = async () => this.#run(await request);
    const progress: { -readonly [Name in 'reuse' | 'logprobs' | 'finishReason']: Generation[Name] } = {
      reuse: undefined,
      logprobs: undefined,
      finishReason: undefined,
    };
    async function* iterate(): AsyncIterableIterator<number> {
      for await (const event of await start()) {
        if (event.kind === 'opened') generation.reuse = event.reuse;
        if (event.kind === 'ended') generation.finishReason = event.reason;
        if (event.kind !== 'token') continue;
        generation.logprobs = event.logprobs;
        yield event.token;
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
  async flush(options: FlushOptions = {}): Promise<void> {
    const { strict } = toFlushOptions(options);
    await this.#ask((id) => ({ kind: 'flush', id, strict }));
  }

  /** Fails the pending requests with `CLOSED`, flushes, and resolves once the worker and its memory are gone. */
  async close(): Promise<void> {
    if (!this.#closed) this.#send({ kind: 'close' });
    this.#closed ??= new PagewiseError('CLOSED', 'the model is closed');
    this.#updateKeepAlive();
    await this.#exited;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /**
   * Submits a request and yields its events. However the generator ends, it waits until the worker has freed
   * the request.
   */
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
        if (event?.kind === 'ended' && event.error) throw deserializeError(event.error);
        // The request ended with no result and was not aborted, so the model has closed.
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

  /** Sends a command that one event answers. */
  async #ask(command: (id: number) => Command): Promise<Event & { kind: 'ended' }> {
    if (this.#closed) throw this.#closed;
    const { id, inbox } = this.#expectEvents();
    inbox.isRequest = false;
    this.#send(command(id));
    while (this.#pending.has(id)) await inbox.changed();
    const [event] = inbox.events;
    if (event?.kind !== 'ended') throw this.#closed;
    if (event.error) throw deserializeError(event.error);
    return event;
  }

  #expectEvents(): { id: number; inbox: Inbox } {
    const [id, inbox] = [this.#nextId++, new Inbox()];
    this.#pending.set(id, inbox);
    this.#updateKeepAlive();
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
    this.#updateKeepAlive();
  }

  #send(command: Command): void {
    if (!this.#closed) this.#host.send(command);
  }

  /** An idle model does not keep the process alive. */
  #updateKeepAlive(): void {
    this.#host.keepAlive(Boolean(this.#pending.size > 0 || this.#stats.store?.queued || this.#closed));
  }
}

/** Has the host's worker load the file. If that fails, the worker has gone by the time this rejects. */
export async function startModel(host: Host, path: string, options: CheckedOptions): Promise<Model> {
  const { maxQueue, store, ...settings } = options;
  if (store) answerStoreCalls(store, host);
  host.send({ ...settings, path, store: store && { maxBytes: store.maxBytes } });
  const answer = new Promise<Loaded | LoadFailed>((resolve) => {
    // Under `node --watch`, Node sends messages of its own on a child's channel.
    host.listen((message) => (message.kind === 'loaded' || message.kind === 'refused') && resolve(message));
  });
  const first = await Promise.race([answer, host.exited]);
  if (first instanceof Error) throw first;
  if (first.kind === 'loaded') return new Model(host, first, settings.maxSequences + maxQueue);
  await host.exited;
  throw deserializeError(first.error);
}
