import { Worker } from 'node:worker_threads';
import { Gate } from './gate.js';
import type { Settings, WorkerData } from './protocol.js';

const gates = new Set<Gate>();

function shutGates(): void {
  for (const gate of gates) gate.shut();
}

function spawn(workerData: WorkerData): Worker {
  // Some of the parent's flags, such as --input-type, would stop a worker from starting.
  const options = { workerData, execArgv: [], transferList: workerData.store ? [workerData.store.port] : [] };
  if (!import.meta.url.endsWith('.ts')) return new Worker(new URL('worker.js', import.meta.url), options);
  // This is a checkout that runs from source, and a worker does not inherit its parent's TypeScript loader.
  const loader = JSON.stringify(import.meta.resolve('tsx/esm/api'));
  const entry = JSON.stringify(new URL('worker.ts', import.meta.url).href);
  const script = `import(${loader}).then(({ register }) => (register(), import(${entry})))`;
  return new Worker(script, { ...options, eval: true });
}

/** Starts a model's worker, and sees to it that the process can exit while it computes. */
export function startWorker(settings: Settings): Worker {
  const gate = new Gate();
  const worker = spawn({ ...settings, gate: gate.flags });
  if (gates.size === 0) process.on('exit', shutGates);
  gates.add(gate);
  worker.once('exit', () => {
    gates.delete(gate);
    if (gates.size === 0) process.off('exit', shutGates);
  });
  return worker;
}
