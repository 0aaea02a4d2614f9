// Threads that render and compile, each for one request at a time. One that runs past its deadline, or whose
// request is aborted, is ended and replaced. A slow request holds up no other, since that gets another thread.
import type { Worker } from 'node:worker_threads';
import { PagewiseError } from '../errors.js';
import { entryOf, newWorker } from '../model/entry.js';
import { channelOf, connect, type Remote } from '../model/rpc.js';
import { exitOf } from '../model/thread.js';
import type { Renderer, RendererSettings } from './renderer.js';

export interface RenderCalls extends Pick<Renderer, 'describe' | 'render' | 'compile'> {
  start(settings: RendererSettings): void;
}

/** Runs one step on some renderer. `what` names it in errors. `isLong` says that it may well take until the deadline. */
export type RunStep = <Result>(
  what: string,
  step: (renderer: Pick<Remote<RenderCalls>, 'describe' | 'render' | 'compile'>) => Promise<Result>,
  signal?: AbortSignal,
  isLong?: boolean,
) => Promise<Result>;

const MAX_THREADS = 4;
const HEAP_MIB = 1024;
/**
 * Most steps take less than this, and starting a thread takes longer. So a step waits this long for a busy thread
 * before another is started, and an aborted one gets this long to end by itself.
 */
const SHORT_MS = 50;
/** A thread that has been idle this long ends, unless it is the last. */
const IDLE_MS = 30_000;

interface Thread {
  worker: Worker;
  calls: Remote<RenderCalls>;
  idleTimer?: NodeJS.Timeout;
}

/** Long steps have a pool of their own, so that they cannot take every thread. Rejects if the template cannot be read. */
export async function startRenderers(settings: RendererSettings, deadlineMs: number): Promise<RunStep> {
  const [usual, long] = [new RenderPool(settings, deadlineMs), new RenderPool(settings, deadlineMs)];
  await usual.start();
  return (what, step, signal, isLong) => (isLong ? long : usual).run(what, step, signal);
}

class RenderPool {
  readonly #settings: RendererSettings;
  readonly #deadlineMs: number;
  readonly #threads = new Set<Thread>();
  /** The one that was used last is at the end, so that the others can stay idle. */
  #idle: Thread[] = [];
  /** The steps that wait for a thread. Each is called with one, or with the error that kept one from starting. */
  readonly #waiting = new Set<(thread: Thread | Error) => void>();
  #isStarting = false;

  constructor(settings: RendererSettings, deadlineMs: number) {
    this.#settings = settings;
    this.#deadlineMs = deadlineMs;
  }

  /** Without this, the first step starts the first thread. */
  async start(): Promise<void> {
    this.#free(await this.#startThread());
  }

  readonly run: RunStep = async (what, step, signal) => {
    signal?.throwIfAborted();
    const thread = this.#idle.pop() ?? (await this.#nextFree(signal));
    clearTimeout(thread.idleTimer);
    let stopped: unknown;
    const stopAfter = (ms: number, reason: unknown) =>
      setTimeout(() => {
        stopped ??= reason;
        this.#end(thread);
      }, ms);
    const seconds = this.#deadlineMs / 1000;
    const timers = [stopAfter(this.#deadlineMs, new RangeError(`${what} took longer than ${seconds} s`))];
    const abort = () => timers.push(stopAfter(SHORT_MS, signal?.reason));
    signal?.addEventListener('abort', abort);
    try {
      return await step(thread.calls);
    } catch (error) {
      const isFull = Object(Object(error).cause).code === 'ERR_WORKER_OUT_OF_MEMORY';
      throw stopped ?? (isFull ? new RangeError(`${what} needs more than ${HEAP_MIB} MiB`) : error);
    } finally {
      signal?.removeEventListener('abort', abort);
      timers.forEach(clearTimeout);
      if (this.#threads.has(thread)) this.#free(thread);
    }
  };

  #nextFree(signal: AbortSignal | undefined): Promise<Thread> {
    return new Promise((resolve, reject) => {
      const timer = setInterval(() => this.#grow(), SHORT_MS);
      const abort = () => settle(signal?.reason);
      const settle = (outcome: Thread | Error) => {
        clearInterval(timer);
        signal?.removeEventListener('abort', abort);
        this.#waiting.delete(settle);
        outcome instanceof Error ? reject(outcome) : resolve(outcome);
      };
      signal?.addEventListener('abort', abort);
      this.#waiting.add(settle);
    });
  }

  #free(thread: Thread): void {
    const [next] = this.#waiting;
    if (next) {
      next(thread);
    } else {
      this.#idle.push(thread);
      thread.idleTimer = setTimeout(() => this.#idle.length > 1 && this.#end(thread), IDLE_MS);
    }
  }

  #grow(): void {
    if (this.#isStarting || this.#threads.size >= MAX_THREADS) return;
    this.#isStarting = true;
    this.#startThread()
      .then(
        (thread) => this.#free(thread),
        (cause: Error) => [...this.#waiting][0]?.(new PagewiseError('INTERNAL', cause.message, { cause })),
      )
      .finally(() => (this.#isStarting = false));
  }

  async #startThread(): Promise<Thread> {
    const worker = newWorker(entryOf('render-worker', import.meta.url), {
      resourceLimits: { maxOldGenerationSizeMb: HEAP_MIB },
    });
    const exited = exitOf(worker, "the template's thread").finally(() => this.#forget(thread));
    const thread: Thread = { worker, calls: connect<RenderCalls>(channelOf(worker), {}, exited) };
    this.#threads.add(thread);
    await thread.calls.start(this.#settings).catch((error) => {
      this.#end(thread);
      throw error;
    });
    return thread;
  }

  #end(thread: Thread): void {
    this.#forget(thread);
    void thread.worker.terminate();
  }

  #forget(thread: Thread): void {
    this.#threads.delete(thread);
    this.#idle = this.#idle.filter((other) => other !== thread);
  }
}
