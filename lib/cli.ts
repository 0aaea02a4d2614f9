#!/usr/bin/env node
import { USAGE as BENCH_USAGE } from './bench/options.js';
import { runBench } from './bench/run.js';
import { benchCommand } from './cli/bench.js';
import { chat } from './cli/chat.js';
import { USAGE as CHAT_USAGE } from './cli/chat-options.js';
import { runCommand } from './cli/command.js';

const SERVE_USAGE = `usage: pagewise serve [options]

Serves a model with OpenAI's and Anthropic's APIs. pagewise serve --help lists the options.`;
const USAGE = `${SERVE_USAGE}\n\n${CHAT_USAGE}\n\n${BENCH_USAGE}`;

const [command, ...args] = process.argv.slice(2);
if (command === 'serve') {
  // The other commands need none of the server's libraries.
  await runCommand('serve', async () => (await import('./cli/serve.js')).serveCommand(args));
} else if (command === 'chat') {
  await runCommand('chat', () => chat(args));
} else if (command === 'bench') {
  await benchCommand(args, runBench);
} else if (command === '--help') {
  console.log(USAGE);
} else {
  console.error(USAGE);
  process.exitCode = 2;
}
