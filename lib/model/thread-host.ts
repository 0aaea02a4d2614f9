import { MessageChannel } from 'node:worker_threads';
import { newWorker } from './entry.js';
import type { Host, WorkerData } from './protocol.js';
import { channelOf } from './rpc.js';
import { exitOf } from './thread.js';

/** Runs an engine's worker file on a thread of this process. It gets `data` in its `workerData`. */
export function threadHost(entry: URL, data?: unknown): Host {
  const { port1, port2 } = new MessageChannel();
  const workerData: WorkerData = { data, tokenizerPort: port2 };
  const worker = newWorker(entry, { workerData, transferList: [port2] });
  return {
    engine: channelOf(worker),
    tokenizer: channelOf(port1),
    keepAlive: (isKept) => {
      for (const handle of [worker, port1]) handle[isKept ? 'ref' : 'unref']();
    },
    exited: exitOf(worker, "the model's thread").finally(() => port1.close()),
  };
}
