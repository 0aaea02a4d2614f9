// `pagewise bench`, with one more flag: --peers times other libraries beside it (see peers/peer.ts).

import { runBench } from '../lib/bench/run.js';
import { benchCommand } from '../lib/cli/bench.js';
import { compare } from './peers/compare.js';

const args = process.argv.slice(2);
await benchCommand(
  args.filter((arg) => arg !== '--peers'),
  args.includes('--peers') ? compare : runBench,
);
