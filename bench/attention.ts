// `pagewise bench`, with one more flag: --peers times other libraries beside it (see peers/peer.ts).

import type { BenchFlags } from '../lib/bench/options.js';
import { timeView } from '../lib/bench/run.js';
import { benchCommand } from '../lib/cli/bench-command.js';
import { run } from '../lib/cli/run.js';
import { compare } from './peers/compare.js';
import { recordView } from './views.js';

const command = benchCommand<BenchFlags & { peers?: true }>(async (options, { peers, view = 'standard' }) =>
  peers ? compare(options) : recordView(view, await timeView(options)),
);
await run(command.option('--peers', 'time other libraries beside it'));
