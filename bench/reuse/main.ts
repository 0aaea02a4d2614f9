// How much is reused, for many users and for one agent. Exits with 1 if a target is missed.
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { record } from '../results/recorder.js';
import { agentTable } from './agent.js';
import { summaryOf } from './curves.js';
import { compareWithLru, TARGETS } from './many-users.js';
import { openTable } from './open-time.js';
import { readTrace } from './trace.js';
import { HABITS, manyUsers, NEEDS } from './traffic.js';

const PARTS = ['users', 'trace', 'agent', 'open'] as const;

const { values: flags } = parseArgs({
  options: {
    only: { type: 'string', default: PARTS.join() },
    users: { type: 'string', default: '24' },
    seeds: { type: 'string', default: '5' },
    need: { type: 'string', default: 'peak' },
    trace: { type: 'string' },
  },
});
const parts = flags.only.split(',').map((part) => check.oneOf('--only', part, PARTS));
const users = check.integer('--users', Number(flags.users), 1, 10_000);
const seeds = check.integer('--seeds', Number(flags.seeds), 1, 40_000);
const need = check.oneOf('--need', flags.need, NEEDS);
const trace = flags.trace === undefined ? undefined : readTrace(flags.trace);

// First, since the other parts leave a scattered heap, on which `open` takes up to twice as long.
if (parts.includes('open')) openTable();

const MEASURE = "prompt tokens computed, as a multiple of an unlimited cache's, with LRU's in brackets";
if (parts.includes('users')) {
  console.log(
    `\n${users} users, the mean of ${seeds} seeds, by multiples of the memory needed: ${MEASURE}\n`,
  );
  const traffics = Object.entries(HABITS).map(([name, habits]) =>
    Array.from({ length: seeds }, (_, i) => manyUsers(name, habits, users, i + 1, need)),
  );
  const curves = compareWithLru('reuse-budgets', traffics, '×');
  record('reuse-users', summaryOf(curves, [...TARGETS.keys()]));
}
if (parts.includes('trace') && trace) {
  console.log(`\n${trace.requests.length} requests, by room in tokens: ${MEASURE}\n`);
  compareWithLru('reuse-trace', [[trace]], 'M');
}
if (parts.includes('agent')) agentTable();
