import { entryOf } from '../model/entry.js';
import type { Host } from '../model/protocol.js';
import { threadHost } from '../model/thread-host.js';
import { Gate } from './gate.js';

const gates = new Set<Gate>();

function shutGates(): void {
  for (const gate of gates) gate.shut();
}

/** Starts a model's worker, and sees to it that the process can exit while it computes. */
export function startWorker(): Host {
  const gate = new Gate();
  const host = threadHost(entryOf('worker', import.meta.url), gate.flags);
  if (gates.size === 0) process.on('exit', shutGates);
  gates.add(gate);
  void host.exited.then(() => {
    gates.delete(gate);
    if (gates.size === 0) process.off('exit', shutGates);
  });
  return host;
}
