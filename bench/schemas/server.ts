// `pagewise serve` on the tiny model, and a client that streams from it all the while.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { NEVER_TO_END, writeModel } from './model.js';

export interface Server extends AsyncDisposable {
  ask(fields: object): Promise<Response>;
}

async function freePort(): Promise<number> {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), 'close');
  return port;
}

export async function startServer(): Promise<Server> {
  const folder = mkdtempSync(join(tmpdir(), 'pagewise-schemas-'));
  const [model, port] = [join(folder, 'tiny.gguf'), await freePort()];
  await writeModel(model);
  const cli = fileURLToPath(new URL('../../dist/cli.js', import.meta.url));
  const flags = ['--model', model, '--port', `${port}`, '--threads', '1'];
  const child = spawn(process.execPath, [cli, 'serve', ...flags], { stdio: ['ignore', 'ignore', 'inherit'] });
  const exited = once(child, 'close').finally(() => rmSync(folder, { recursive: true }));
  const url = `http://127.0.0.1:${port}`;
  while (!(await fetch(`${url}/health`).catch(() => undefined))?.ok) {
    if (child.exitCode !== null) throw new Error('the server did not start');
    await sleep(100);
  }
  return {
    ask: (fields) =>
      fetch(`${url}/v1/chat/completions`, {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: JSON.stringify({ messages: [{ role: 'user', content: 'Hello' }], ...fields }),
      }),
    async [Symbol.asyncDispose]() {
      child.kill();
      await exited;
    },
  };
}

/** Streams one reply after another until `isDone`. It reports each wait for a chunk, in milliseconds. */
export async function keepStreaming(
  server: Server,
  isDone: () => boolean,
  waited: (ms: number, isFirst: boolean) => void,
): Promise<void> {
  while (!isDone()) {
    let [last, isFirst] = [performance.now(), true];
    const reply = await server.ask({ stream: true, max_tokens: 8000, logit_bias: NEVER_TO_END });
    if (!reply.ok || !reply.body) throw new Error(`the other client got ${reply.status}`);
    for await (const _ of reply.body) {
      waited(performance.now() - last, isFirst);
      [last, isFirst] = [performance.now(), false];
      if (isDone()) break;
    }
  }
}
