import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { peakBytesOf } from '../peak-memory.js';

/** A line of standard error, with the time since the start and the peak memory when it came. */
export interface LogLine {
  line: string;
  seconds: number;
  peakBytes: number | undefined;
}

/** Runs a peer's program to its end. If it fails, the error has the end of its log. */
export async function runProgram(path: string, args: (string | number)[]) {
  const start = performance.now();
  const child = spawn(path, args.map(String), { stdio: ['ignore', 'pipe', 'pipe'] });
  const log: LogLine[] = [];
  createInterface(child.stderr).on('line', (line) => {
    log.push({ line, seconds: (performance.now() - start) / 1000, peakBytes: peakBytesOf(child.pid) });
  });
  const [output, [status, signal]] = await Promise.all([text(child.stdout), once(child, 'close')]);
  const fail = (what: string): never => {
    const tail = log.slice(-5).map(({ line }) => line);
    throw new Error([`${path} ${args.join(' ')} ${what}`, ...tail].join('\n'));
  };
  if (status !== 0) fail(`ended with ${signal ?? status}`);
  return {
    output,
    log,
    /** The first line that matches, and the number in the pattern's group. */
    find(pattern: RegExp): LogLine & { value: number } {
      const found = log.find(({ line }) => pattern.test(line)) ?? fail(`logged nothing like ${pattern}`);
      return { ...found, value: Number(pattern.exec(found.line)?.[1]) };
    },
  };
}
