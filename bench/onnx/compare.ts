// Usage: tsx bench/onnx/compare.ts --onnx FILE --gguf FILE [--threads N] [--engines A,B]
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { cpus, loadavg } from 'node:os';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { capabilities } from '../../lib/index.js';
import { startRecording } from '../results/recorder.js';
import { ENGINES, type EngineName, type Figures, measure } from './measure.js';

const ROWS: [keyof Figures, string][] = [
  ['turn1Ms', 'First token, turn 1 (ms)'],
  ['turn2Ms', 'First token, turn 2 (ms)'],
  ['at128', 'Tokens a second at 128'],
  ['at2048', 'Tokens a second at 2048'],
  ['at8000', 'Tokens a second at 8000'],
  ['clientsMs', '8 clients, all served (ms)'],
];

const { values } = parseArgs({
  options: {
    onnx: { type: 'string' },
    gguf: { type: 'string' },
    threads: { type: 'string', default: String(capabilities().cores) },
    engines: { type: 'string', default: Object.keys(ENGINES).join() },
  },
});
const names = values.engines
  .split(',')
  .map((name) => check.oneOf('--engines', name, Object.keys(ENGINES) as EngineName[]));
const setup = {
  onnx: check.string('--onnx', values.onnx),
  gguf: names.some((name) => name.includes('llama')) ? check.string('--gguf', values.gguf) : '',
  threads: check.integer('--threads', Number(values.threads), 1),
};

async function inChild(name: EngineName): Promise<Figures> {
  console.error(`Measuring ${name}`);
  const env = { ...process.env, ORT_DISABLE_TELEMETRY: '1' };
  const child = fork(fileURLToPath(import.meta.url), [...process.argv.slice(2), '--engines', name], { env });
  let figures: Figures | undefined;
  child.on('message', (message) => {
    figures = message as Figures;
  });
  await once(child, 'close');
  if (!figures) throw new Error(`${name} failed`);
  console.error(figures);
  return figures;
}

function target(what: string, ratio: number, least: number): void {
  console.log(
    `${what}: ${ratio.toFixed(1)} times (${ratio >= least ? 'meets' : 'misses'} the target of ${least})`,
  );
  if (ratio < least) process.exitCode = 1;
}

async function compare(): Promise<void> {
  console.log(`${cpus()[0]?.model}, ${setup.threads} threads, ${capabilities().isa}, load ${loadavg()[0]}\n`);
  const results = new Map<EngineName, Figures>();
  for (const name of names) results.set(name, await inChild(name));
  const print = startRecording('onnx', ['Measure'.padEnd(26), ...names]);
  for (const [field, label] of ROWS)
    print([label, ...Array.from(results.values(), (figures) => figures[field])]);
  const [ours, uncut] = [results.get('pagewise'), results.get('uncut')];
  console.log();
  if (ours) target('Turn 2 against turn 1', ours.turn1Ms / ours.turn2Ms, 20);
  if (ours && uncut) {
    target('Decode against the uncut graph at 2048', ours.at2048 / uncut.at2048, 4);
    target('Decode against the uncut graph at 8000', ours.at8000 / uncut.at8000, 8);
  }
}

if (process.send && names[0]) process.send(await measure(names[0], setup), () => process.disconnect());
else await compare();
