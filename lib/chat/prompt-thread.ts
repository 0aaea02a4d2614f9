// The caller's end of the thread that builds prompts, so that no template or long text holds up the event loop.
import type { Worker } from 'node:worker_threads';
import { PagewiseError } from '../errors.js';
import { entryOf, newWorker } from '../model/entry.js';
import {
  deserializeError,
  type SerializedError,
  serializeError,
  type Vocabulary,
} from '../model/protocol.js';
import { Tokenizer } from '../model/tokenizer.js';
import { PromptTooLongError } from './errors.js';
import type { Prompt, PromptBuilder, Reply } from './prompt.js';
import type { PromptRequest } from './request.js';

export interface ThreadSettings {
  vocabulary: Vocabulary;
  template: string;
  memoryBytes: number;
}

/** What the caller needs to know of the tokenizer in order to read a reply. */
export type TokenRoles = Pick<PromptBuilder, 'stopTokens' | 'skippedTokens' | 'addsSpace'>;

export interface Answer {
  kind: 'answer';
  id: number;
  result?: unknown;
  error?: SerializedError & { tokens?: number };
}

export type ToThread =
  | { kind: 'describe'; id: number }
  | { kind: 'build'; id: number; request: PromptRequest; limit: number }
  | { kind: 'remember'; reply: Reply }
  | Answer;

export type FromThread = { kind: 'encode'; id: number; text: string } | Answer;

export class PromptThread {
  readonly #worker: Worker;
  readonly #waiting = new Map<number, (answer: Answer) => void>();
  #nextId = 0;
  #closed: PagewiseError | undefined;

  constructor(tokenizer: Tokenizer, template: string, memoryBytes: number) {
    const settings: ThreadSettings = { vocabulary: Tokenizer.vocabularyOf(tokenizer), template, memoryBytes };
    this.#worker = newWorker(entryOf('prompt-worker', import.meta.url), settings);
    this.#worker.on('error', (cause) => {
      this.#end(new PagewiseError('CLOSED', `the chat's thread failed: ${cause.message}`, { cause }));
    });
    this.#worker.on('message', async (message: FromThread) => {
      const { id } = message;
      if (message.kind === 'answer') return this.#waiting.get(id)?.(message);
      try {
        this.#send({ kind: 'answer', id, result: await tokenizer.encode(message.text) });
      } catch (error) {
        this.#send({ kind: 'answer', id, error: serializeError(error) });
      }
    });
  }

  describe(): Promise<TokenRoles> {
    return this.#ask({ kind: 'describe', id: this.#nextId++ });
  }

  build(request: PromptRequest, limit: number, limitName?: string): Promise<Prompt> {
    const tooLong = (tokens: number) => new PromptTooLongError(tokens, limit, limitName);
    return this.#ask({ kind: 'build', id: this.#nextId++, request, limit }, tooLong);
  }

  /** Caches a reply's tokens. Messages arrive in order, so any later `build` sees them. */
  remember(reply: Reply): void {
    this.#send({ kind: 'remember', reply });
  }

  async close(): Promise<void> {
    this.#end(new PagewiseError('CLOSED', 'the chat is closed'));
    await this.#worker.terminate();
  }

  async #ask<Result>(
    message: ToThread & { id: number },
    tooLong?: (tokens: number) => Error,
  ): Promise<Result> {
    if (this.#closed) throw this.#closed;
    this.#send(message);
    this.#worker.ref();
    const { result, error } = await new Promise<Answer>((resolve) => this.#waiting.set(message.id, resolve));
    this.#waiting.delete(message.id);
    // An idle chat does not keep the process alive.
    if (this.#waiting.size === 0 && !this.#closed) this.#worker.unref();
    if (error) throw error.tokens && tooLong ? tooLong(error.tokens) : deserializeError(error);
    return result as Result;
  }

  #send(message: ToThread): void {
    this.#worker.postMessage(message);
  }

  #end(error: PagewiseError): void {
    this.#closed ??= error;
    for (const [id, answer] of this.#waiting)
      answer({ kind: 'answer', id, error: serializeError(this.#closed) });
  }
}
