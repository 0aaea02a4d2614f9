// `pagewise serve` beside llama-server, on an agent's conversation over HTTP. README.md lists the flags.
import { cpus, loadavg } from 'node:os';
import { capabilities } from '../../lib/index.js';
import { startRecording } from '../results/recorder.js';
import type { Cell } from '../results/table.js';
import { verdict } from '../verdict.js';
import { flags } from './flags.js';
import { type Run, replay } from './replay.js';
import { type Server, startLlama, startPagewise } from './servers.js';
import { workloadFor } from './workload.js';

/** How many times as fast pagewise should be. Parity is to be at most 5% slower. */
const TARGET = flags.parity ? 1 / 1.05 : 1.5;

const workload = await workloadFor(Math.max(...flags.clients));

async function measure(clients: number, label: string, starting: Promise<Server>): Promise<Run> {
  await using server = await starting;
  const run = await replay(server, { ...workload, scripts: workload.scripts.slice(0, clients) });
  const cells = [clients, label, run.longest, run.computed, run.generated, run.seconds.toFixed(1)];
  console.log(`| ${cells.join(' | ')} |`);
  return run;
}

const machine = `${cpus()[0]?.model}, ${capabilities().isa}, ${flags.threads} threads`;
console.log(`${flags.name} on ${machine}, load ${loadavg()[0]?.toFixed(1)}\n`);
console.log(
  '| Clients | Server | Longest conversation | Prompt tokens computed | Tokens generated | Seconds |',
);
console.log('|--:|---|--:|--:|--:|--:|');
const rows: Cell[][] = [];
for (const clients of flags.clients) {
  const ours = await measure(clients, 'pagewise', startPagewise());
  const theirs: Run[] = [];
  for (const settings of flags.llama)
    theirs.push(await measure(clients, `llama-server ${settings}`, startLlama(clients, settings)));
  const fewest = Math.min(...theirs.map(({ computed }) => computed));
  const quickest = Math.min(...theirs.map(({ seconds }) => seconds));
  const speedUp = quickest / ours.seconds;
  const computed = [ours.computed, fewest, verdict(ours.computed <= fewest)];
  const target = [TARGET, verdict(speedUp >= TARGET)];
  rows.push([flags.name, clients, computed, ours.seconds, quickest, speedUp, target]);
}
console.log();
const print = startRecording('server', [
  'Model'.padEnd(flags.name.length),
  ['Clients', '{0}'],
  ['Prompt tokens computed', '{,} (llama-server {,}) {}'],
  'pagewise, s',
  'llama-server, s',
  ['Times as fast', '{1}'],
  ['Target     ', '{2} {}'],
]);
for (const row of rows) print(row);
