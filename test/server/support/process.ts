import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import OpenAI from 'openai';
import { onTestFinished } from 'vitest';

const inProject = (path: string) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
const SERVE = [inProject('dist/cli.js'), 'serve'];

/** Starts `pagewise serve` on a free port. */
export const startServer = (args: string[], env = {}) =>
  startListener([...SERVE, '--port', '0', '--threads', '1', ...args], env);

/** Runs Node until Fastify logs its address. It rejects with what the program printed if that exits first. */
export async function startListener(args: string[], env = {}) {
  const child = spawn(process.execPath, args, { env: { ...process.env, ...env } });
  const exited = once(child, 'close');
  const log: Record<string, string>[] = [];
  let stderr = '';
  child.stderr.on('data', (text) => {
    stderr += text;
  });
  const url = await new Promise<string>((resolve, reject) => {
    exited.then(([status]) => reject(new Error(`exit status ${status}: ${stderr}`)));
    createInterface(child.stdout).on('line', (line) => {
      log.push(JSON.parse(line));
      const address = /listening at (http:[^"]+)/.exec(line);
      if (address) resolve(address[1]);
    });
  });
  return {
    url,
    log,
    get stderr() {
      return stderr;
    },
    pid: child.pid,
    exited,
    client: new OpenAI({ baseURL: `${url}/v1`, apiKey: 'unused', maxRetries: 0 }),
    metric: (name: string) => metricAt(url, name),
    async stop() {
      child.kill();
      return (await exited)[0];
    },
  };
}

/** A server that lasts until the test ends. */
export async function startForTest(...given: Parameters<typeof startServer>) {
  const server = await startServer(...given);
  onTestFinished(async () => void (await server.stop()));
  return server;
}

export async function metricAt(url: string, name: string, headers = {}) {
  const lines = (await (await fetch(`${url}/metrics`, { headers })).text()).split('\n');
  return Number(lines.find((line) => line.startsWith(`pagewise_${name} `))?.split(' ')[1]);
}

export type Server = Awaited<ReturnType<typeof startServer>>;
