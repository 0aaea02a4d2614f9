#!/usr/bin/env node
import { main } from './bench/main.js';
import { USAGE as BENCH_USAGE } from './bench/options.js';
import { runBench } from './bench/run.js';
import { chat } from './cli/chat.js';
import { USAGE as CHAT_USAGE } from './cli/chat-options.js';
import { runCommand } from './cli/command.js';

const USAGE = `${CHAT_USAGE}\n\n${BENCH_USAGE}`;

const [command, ...args] = process.argv.slice(2);
if (command === 'chat') {
  await runCommand('chat', () => chat(args));
} else if (command === 'bench') {
  await main(args, runBench);
} else if (command === '--help') {
  console.log(USAGE);
} else {
  console.error(USAGE);
  process.exitCode = 2;
}
