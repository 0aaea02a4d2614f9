import { readFileSync } from 'node:fs';

/** The most memory that a running process has had resident, mapped files included. Only Linux tells. */
export function peakBytesOf(pid: number | undefined): number | undefined {
  try {
    const [, kibibytes] = /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8')) ?? [];
    return kibibytes === undefined ? undefined : 1024 * Number(kibibytes);
  } catch {
    return undefined;
  }
}
