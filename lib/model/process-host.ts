import { fork } from 'node:child_process';
import type { Socket } from 'node:net';
import type { PagewiseError } from '../errors.js';
import { entryOf, flagsFor } from './entry.js';
import type { Host, Piped } from './protocol.js';
import type { Channel } from './rpc.js';
import { WorkerDiedError } from './thread.js';

/** How much of the end of the child's stderr goes into the error. */
const STDERR_TAIL_LENGTH = 2000;

/**
 * Runs an engine's worker file in a child process, for an engine that may abort, or whose libraries must not
 * meet another copy of themselves. `env` is added to this process's environment.
 */
export function processHost(entry: URL, env: NodeJS.ProcessEnv = {}): Host {
  const relay = entryOf('relay', import.meta.url);
  const child = fork(relay, [entry.href], {
    execArgv: flagsFor(relay),
    env: { ...process.env, ...env },
    serialization: 'advanced',
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    // Ctrl-C signals the terminal's whole process group, and the caller may want to flush and close first.
    detached: true,
  });
  // A child that could not be started may have no streams.
  const stderr = child.stderr as Socket | undefined;
  let stderrTail = '';
  stderr?.setEncoding('utf8').on('data', (text: string) => {
    stderrTail = (stderrTail + text).slice(-STDERR_TAIL_LENGTH);
  });

  const exited = new Promise<PagewiseError>((resolve) => {
    const fail = (what: string) => resolve(new WorkerDiedError(`the model's process ${what}`));
    child.on('error', (error) => fail(`did not start: ${error.message}`));
    child.once('close', (status, signal) => {
      const how = signal ? `was ended by ${signal}` : `exited with status ${status}`;
      fail(stderrTail.trim() ? `${how}: ${stderrTail.trim()}` : how);
    });
  });
  const channelNamed = (channel: Piped['channel']): Channel => ({
    // A send fails only if the child has died, and `exited` reports that.
    post: (message) => child.connected && child.send({ channel, message } satisfies Piped, () => {}),
    // Under `node --watch`, Node sends messages of its own, which have no channel.
    listen: (listener) =>
      child.on('message', (piped: Piped) => piped.channel === channel && listener(piped.message)),
  });
  return {
    engine: channelNamed('engine'),
    tokenizer: channelNamed('tokenizer'),
    keepAlive: (isKept) => {
      for (const handle of [child, child.channel, stderr]) handle?.[isKept ? 'ref' : 'unref']();
    },
    exited,
  };
}
