// `pagewise serve` beside llama-server, on an agent's conversation over HTTP. README.md lists the flags.
import { cpus, loadavg } from 'node:os';
import { basename } from 'node:path';
import { capabilities } from '../../lib/index.js';
import { PARITY } from '../gguf/report.js';
import { verdict } from '../verdict.js';
import { flags } from './flags.js';
import { type Run, replay } from './replay.js';
import { type Server, startLlama, startPagewise } from './servers.js';
import { workloadFor } from './workload.js';

/** How many times as fast pagewise should be. */
const TARGET = flags.parity ? PARITY : 1.5;

const workload = await workloadFor(Math.max(...flags.clients));

async function measure(clients: number, label: string, starting: Promise<Server>): Promise<Run> {
  await using server = await starting;
  const run = await replay(server, { ...workload, scripts: workload.scripts.slice(0, clients) });
  const cells = [clients, label, run.longest, run.computed, run.generated, run.seconds.toFixed(1)];
  console.log(`| ${cells.join(' | ')} |`);
  return run;
}

const machine = `${cpus()[0]?.model}, ${capabilities().isa}, ${flags.threads} threads`;
console.log(`${basename(flags.model)} on ${machine}, load ${loadavg()[0]?.toFixed(1)}\n`);
console.log(
  '| Clients | Server | Longest conversation | Prompt tokens computed | Tokens generated | Seconds |',
);
console.log('|--:|---|--:|--:|--:|--:|');
const verdicts: string[] = [];
for (const clients of flags.clients) {
  const ours = await measure(clients, 'pagewise', startPagewise());
  const theirs: Run[] = [];
  for (const settings of flags.llama)
    theirs.push(await measure(clients, `llama-server ${settings}`, startLlama(clients, settings)));
  const fewest = Math.min(...theirs.map(({ computed }) => computed));
  const speedup = Math.min(...theirs.map(({ seconds }) => seconds)) / ours.seconds;
  verdicts.push(
    `With ${clients}: ${ours.computed} tokens computed, against at most ${fewest}: ${verdict(ours.computed <= fewest)}. ` +
      `${speedup.toFixed(2)} times as fast, against at least ${TARGET.toFixed(2)}: ${verdict(speedup >= TARGET)}.`,
  );
}
console.log(['', ...verdicts].join('\n'));
