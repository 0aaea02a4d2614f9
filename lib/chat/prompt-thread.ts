// The caller's end of the thread that builds prompts. That thread remembers tokens, and does only work that grows
// in step with a request. It gives the rest to a pool, and it is replaced if it fails.
import type { Worker } from 'node:worker_threads';
import { PagewiseError } from '../errors.js';
import { entryOf, newWorker } from '../model/entry.js';
import type { Vocabulary } from '../model/protocol.js';
import { channelOf, connect, type Remote } from '../model/rpc.js';
import { exitOf } from '../model/thread.js';
import { Tokenizer } from '../model/tokenizer.js';
import { PromptTooLongError } from './errors.js';
import type { Prompt, PromptBuilder, Reply } from './prompt.js';
import type { PromptRequest } from './request.js';

export interface ThreadSettings {
  template: string;
  memoryBytes: number;
  deadlineMs: number;
}

/** What the caller needs to know of the tokenizer in order to read a reply. */
export type TokenRoles = Pick<PromptBuilder, 'stopTokens' | 'skippedTokens' | 'addsSpace' | 'description'>;

export interface PromptCalls {
  start(vocabulary: Vocabulary, settings: ThreadSettings): Promise<TokenRoles>;
  /** For a prompt that is too long, it gives the tokens that it has counted. */
  build(id: number, request: PromptRequest, limit: number): Promise<Prompt | number>;
  abort(id: number): void;
  rememberPrompt(scope: string, tokens: Int32Array): void;
  remember(reply: Reply): void;
}

export interface PromptCallerCalls {
  encode(texts: readonly string[]): Promise<Int32Array[]>;
}

export interface BuildOptions {
  limit: number;
  /** What sets the limit, for the error's message. Default: the model's context. */
  limitName?: string;
  signal?: AbortSignal;
}

interface Running {
  worker: Worker;
  calls: Remote<PromptCalls>;
  started: Promise<TokenRoles>;
}

export class PromptThread {
  readonly #tokenizer: Tokenizer;
  readonly #settings: ThreadSettings;
  #running: Running | undefined;
  #callsInFlight = 0;
  #nextId = 0;
  #closed: PagewiseError | undefined;

  constructor(tokenizer: Tokenizer, settings: ThreadSettings) {
    this.#tokenizer = tokenizer;
    this.#settings = settings;
  }

  describe(): Promise<TokenRoles> {
    return this.#ask(({ started }) => started);
  }

  async build(request: PromptRequest, { limit, limitName, signal }: BuildOptions): Promise<Prompt> {
    // Every message with any text takes a token, so this needs no template.
    const least = request.messages.reduce((count, { content }) => count + Number(/\S/.test(content)), 0);
    if (least > limit) throw new PromptTooLongError(least, limit, limitName);
    const id = this.#nextId++;
    const built = await this.#ask(async ({ calls }) => {
      const abort = () => void calls.abort.asEvent(id);
      const building = calls.build(id, request, limit);
      if (signal?.aborted) abort();
      signal?.addEventListener('abort', abort);
      return building.finally(() => signal?.removeEventListener('abort', abort));
    });
    if (typeof built === 'number') throw new PromptTooLongError(built, limit, limitName);
    return built;
  }

  /** Notes that a prompt has been computed. Calls arrive in order, so any later `build` knows. */
  rememberPrompt(scope: string, tokens: Int32Array): void {
    void this.#running?.calls.rememberPrompt.asEvent(scope, tokens);
  }

  /** Caches a reply's tokens. */
  remember(reply: Reply): void {
    void this.#running?.calls.remember.asEvent(reply);
  }

  async close(): Promise<void> {
    this.#closed ??= new PagewiseError('CLOSED', 'the chat is closed');
    await this.#running?.worker.terminate();
  }

  async #ask<Result>(call: (running: Running) => Promise<Result>): Promise<Result> {
    if (this.#closed) throw this.#closed;
    this.#running ??= this.#start();
    const running = this.#running;
    this.#callsInFlight++;
    running.worker.ref();
    try {
      await running.started;
      return await call(running);
    } catch (error) {
      throw this.#closed ?? error;
    } finally {
      // An idle chat does not keep the process alive.
      if (--this.#callsInFlight === 0 && !this.#closed) this.#running?.worker.unref();
    }
  }

  #start(): Running {
    const worker = newWorker(entryOf('prompt-worker', import.meta.url));
    const exited = exitOf(worker, "the chat's thread").finally(() => (this.#running = undefined));
    const served: PromptCallerCalls = { encode: (texts) => this.#tokenizer.encodeAll(texts) };
    const calls = connect<PromptCalls>(channelOf(worker), served, exited);
    const started = calls.start(Tokenizer.vocabularyOf(this.#tokenizer), this.#settings);
    started.catch(() => worker.terminate());
    return { worker, calls, started };
  }
}
