// Starts pagewise serve or llama-server on a free loopback port.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

export const PAGEWISE_SERVE = [
  process.execPath,
  fileURLToPath(new URL('../../dist/cli.js', import.meta.url)),
  'serve',
];

export async function startServer(
  [program = '', ...args]: readonly string[],
  { model, threads }: { model: string; threads: number },
  cleanUp = () => {},
) {
  const common = ['--model', model, '--threads', `${threads}`, '--host', '127.0.0.1', '--port', '0'];
  const child = spawn(program, [...args, ...common], { stdio: ['ignore', 'pipe', 'pipe'] });
  const exited = once(child, 'close').finally(cleanUp);
  let last = '';
  const url = await new Promise<string>((resolve, reject) => {
    exited.then(() => reject(new Error(`${program} exited: ${last}`)), reject);
    for (const output of [child.stdout, child.stderr]) {
      createInterface(output).on('line', (line) => {
        last = line;
        const [, address] = /listening (?:at|on) (http:\/\/127\.0\.0\.1:\d+)/.exec(line) ?? [];
        if (address) resolve(address);
      });
    }
  });
  return {
    url,
    async [Symbol.asyncDispose]() {
      child.kill();
      await exited;
    },
  };
}
