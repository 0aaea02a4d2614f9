import { PagewiseError } from '../errors.js';
import { newWorker } from './entry.js';
import type { Host } from './protocol.js';

/** Runs an engine's worker file on a thread of this process. */
export function threadHost(entry: URL, workerData: unknown): Host {
  const worker = newWorker(entry, workerData);
  let failure: PagewiseError | undefined;
  worker.on('error', (cause) => {
    failure = new PagewiseError('CLOSED', `the model's thread failed: ${cause.message}`, { cause });
  });
  return {
    send: (message) => worker.postMessage(message),
    listen: (listener) => worker.on('message', listener),
    keepAlive: (isKept) => (isKept ? worker.ref() : worker.unref()),
    exited: new Promise((resolve) => {
      worker.once('exit', () =>
        resolve(failure ?? new PagewiseError('CLOSED', "the model's thread has exited")),
      );
    }),
  };
}
