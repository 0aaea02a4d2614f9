// The main thread of a model's process. The engine blocks its worker for whole passes, so this thread carries
// the messages, and is free to notice that the parent has gone.
import { PagewiseError } from '../errors.js';
import { CHANNELS, type Piped } from './protocol.js';
import { threadHost } from './thread-host.js';

// process.exit would wait for the pass to end.
const die = () => process.kill(process.pid, 'SIGKILL');
process.on('disconnect', die);
if (!process.connected) die();

const host = threadHost(new URL(process.argv[2] as string));
process.on('message', ({ channel, message }: Piped) => host[channel].post(message));
for (const channel of CHANNELS)
  host[channel].listen((message) => process.send?.({ channel, message } satisfies Piped));

const { cause } = await host.exited;
if (cause) {
  // Our own errors say all in their message. Any other is a bug, whose stack is wanted.
  const { name, message } = cause as Error;
  console.error(name === PagewiseError.name ? message : cause);
  process.exitCode = 1;
}
// The process ends once its last messages are written.
process.channel?.unref();
