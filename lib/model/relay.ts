// The main thread of a model's process. The engine blocks its worker for whole passes, so this thread carries
// the messages, and is free to notice that the parent has gone.
import { newWorker } from './entry.js';

// process.exit would wait for the pass to end.
const die = () => process.kill(process.pid, 'SIGKILL');
process.on('disconnect', die);
if (!process.connected) die();

const worker = newWorker(new URL(process.argv[2] as string));
process.on('message', (message) => worker.postMessage(message));
worker.on('message', (message) => process.send?.(message));
worker.on('error', (error) => console.error(error));
worker.on('exit', (status) => {
  process.exitCode = status;
  // The process ends once its last messages are written.
  process.channel?.unref();
});
