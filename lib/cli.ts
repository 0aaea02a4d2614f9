#!/usr/bin/env node
import { main } from './bench/main.js';
import { USAGE } from './bench/options.js';
import { runBench } from './bench/run.js';

const [command, ...args] = process.argv.slice(2);
if (command === 'bench' || command === '--help') {
  await main(command === 'bench' ? args : [command], runBench);
} else {
  console.error(USAGE);
  process.exitCode = 2;
}
