// The model that the server answers with, which is loaded again if it dies.
import { setTimeout } from 'node:timers/promises';
import type { FastifyBaseLogger } from 'fastify';
import { PagewiseError } from '../errors.js';
import { WorkerDiedError } from '../model/thread.js';
import type { Served, Source } from './served.js';

export interface Backoff {
  /** The waits before each new load. When they are used up, the source fails. */
  delaysMs: readonly number[];
  /** A model that has run this long starts the waits afresh. */
  healthyMs: number;
}

const BACKOFF: Backoff = { delaysMs: [250, 500, 1000, 2000, 4000, 8000], healthyMs: 60_000 };

async function closeBoth({ model, chat }: Served): Promise<void> {
  await model.close();
  await chat?.close();
}

export class ModelSource implements Source {
  latest: Served;
  /** False from a model's death until the next has loaded. */
  isUp = true;
  readonly #open: () => Promise<Served>;
  readonly #closing = new AbortController();
  #ready: Promise<Served>;

  /** `open` loads the model, and its chat. If the first call fails, so does this. */
  static async of(open: () => Promise<Served>): Promise<ModelSource> {
    return new ModelSource(open, await open());
  }

  private constructor(open: () => Promise<Served>, first: Served) {
    this.#open = open;
    this.latest = first;
    this.#ready = Promise.resolve(first);
  }

  ready(): Promise<Served> {
    return this.#ready;
  }

  /** Loads the model again whenever it dies. Resolves when it is closed, and rejects if it keeps failing. */
  async supervise(log: FastifyBaseLogger, { delaysMs, healthyMs } = BACKOFF): Promise<void> {
    let delays = [...delaysMs];
    for (;;) {
      const loadedAt = performance.now();
      const cause = await this.latest.model.stopped;
      this.isUp = false;
      if (cause.code === 'CLOSED') return;
      if (performance.now() - loadedAt >= healthyMs) delays = [...delaysMs];
      // Its prompts that are being built should fail by the model's death, and not as if the server were closing.
      const dead = this.latest;
      this.#ready = this.#reload(cause, delays, log).finally(() => dead.chat?.close());
      try {
        this.latest = await this.#ready;
      } catch (error) {
        if (this.#closing.signal.aborted) return;
        throw error;
      }
      this.isUp = true;
      log.info('model loaded again');
    }
  }

  /** Fails the requests in progress, and flushes the store. */
  async close(): Promise<void> {
    this.#closing.abort();
    await closeBoth(await this.#ready.catch(() => this.latest));
  }

  /** Takes each wait from `delays`. */
  async #reload(death: Error, delays: number[], log: FastifyBaseLogger): Promise<Served> {
    let cause = death;
    for (let delay = delays.shift(); delay !== undefined; delay = delays.shift()) {
      log.error({ retryMs: delay }, `${cause.message}; loading the model again in ${delay / 1000} s`);
      const { signal } = this.#closing;
      await setTimeout(delay, undefined, { signal }).catch(() => {
        throw new PagewiseError('CLOSED', 'the model is closed');
      });
      try {
        return await this.#open();
      } catch (error) {
        cause = error as Error;
      }
    }
    throw new WorkerDiedError(`the model keeps failing: ${cause.message}`, { cause });
  }
}
