// `pagewise bench`, with one more flag: --peers times other libraries beside it (see peers/peer.ts).

import { timeView } from '../lib/bench/run.js';
import { benchCommand } from '../lib/cli/bench.js';
import { compare } from './peers/compare.js';
import { recordView } from './views.js';

const args = process.argv.slice(2);
const view = args.includes('--view') ? `${args[args.indexOf('--view') + 1]}` : 'standard';
await benchCommand(
  args.filter((arg) => arg !== '--peers'),
  args.includes('--peers') ? compare : async (options) => recordView(view, await timeView(options)),
);
