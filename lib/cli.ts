#!/usr/bin/env node
import { parseOptions, USAGE } from './bench/options.js';
import { runBench } from './bench/run.js';

const [command, ...args] = process.argv.slice(2);
try {
  const options = command === 'bench' ? parseOptions(args) : undefined;
  if (options?.help === false) {
    await runBench(options);
  } else if (options !== undefined || command === '--help') {
    console.log(USAGE);
  } else {
    console.error(USAGE);
    process.exitCode = 2;
  }
} catch (error) {
  console.error(`pagewise: ${error instanceof Error ? error.message : error}`);
  process.exitCode = 2;
}
