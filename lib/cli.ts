#!/usr/bin/env node
// Each command loads what it runs only when it runs, so the help needs neither the addon nor the server's libraries.
import { createRequire } from 'node:module';
import { Command } from 'commander';
import { benchCommand } from './cli/bench-command.js';
import { chatCommand } from './cli/chat-command.js';
import { run } from './cli/run.js';
import { serveCommand } from './cli/serve-command.js';

const { version }: { version: string } = createRequire(import.meta.url)('../package.json');

await run(
  new Command('pagewise')
    .description('Runs language models on the CPU, and computes each prompt once.')
    .version(version, '--version')
    .addCommand(serveCommand())
    .addCommand(chatCommand())
    .addCommand(benchCommand()),
);
