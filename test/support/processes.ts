// Linux only.
import { readFileSync } from 'node:fs';

export const hasProc = process.platform === 'linux';

/** Those that run a model, and that the process's main thread started. */
export function modelProcesses(parent = process.pid): number[] {
  const children = readFileSync(`/proc/${parent}/task/${parent}/children`, 'utf8')
    .split(' ')
    .filter(Boolean)
    .map(Number);
  return children.filter((pid) => readProc(pid, 'cmdline').includes('relay'));
}

/** Empty once the process has gone. */
export function readProc(pid: number, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
}

/** An orphan stays a zombie until init reaps it, which a container's may never do. */
export function isRunning(pid: number): boolean {
  return /^State:\s+[^ZX\s]/m.test(readProc(pid, 'status'));
}
