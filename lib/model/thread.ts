// A worker thread of this package, and calls to it.
import { type MessagePort, parentPort, type Worker } from 'node:worker_threads';
import { PagewiseError } from '../errors.js';
import { channelOf, connect, type Remote } from './rpc.js';

/** A thread or a process has died, as opposed to one call having failed. */
export class WorkerDiedError extends PagewiseError {
  constructor(message: string, options?: ErrorOptions) {
    super('MODEL_FAILED', message, options);
  }
}

/** Resolves once the worker has exited, with the error for calls that it will never answer. */
export function exitOf(worker: Worker, name: string): Promise<PagewiseError> {
  let failure = new PagewiseError('CLOSED', `${name} has exited`);
  worker.on('error', (cause) => {
    failure = new WorkerDiedError(`${name} failed: ${cause.message}`, { cause });
  });
  return new Promise((resolve) => worker.once('exit', () => resolve(failure)));
}

/** On a worker: serves its parent's calls, and gives the parent's functions. */
export function connectToParent<Calls>(served: object): Remote<Calls> {
  return connect<Calls>(channelOf(parentPort as MessagePort), served);
}
