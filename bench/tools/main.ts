// How many calls one model gets right through pagewise and through llama-server. bench/README.md describes it.
import { basename } from 'node:path';
import { parseArgs } from 'node:util';
import OpenAI from 'openai';
import { parseJson } from '../../lib/chat/limits.js';
import * as check from '../../lib/checks.js';
import { capabilities } from '../../lib/index.js';
import { count, text } from '../flags.js';
import { startRecording } from '../results/recorder.js';
import { PAGEWISE_SERVE, startServer } from '../server/process.js';
import { verdict } from '../verdict.js';
import { readCases } from './cases.js';

/** The share of the cases by which pagewise may fall behind. */
const TOLERANCE = 0.02;

const path = { type: 'string' } as const;
const { values } = parseArgs({
  options: {
    model: path,
    bfcl: path,
    'llama-server': path,
    cases: text('100'),
    threads: text(`${capabilities().cores}`),
  },
});
const machine = { model: check.string('--model', values.model), threads: count('--threads', values.threads) };
const each = count('--cases', values.cases);
const cases = ['simple_python', 'multiple'].flatMap((kind) => {
  const all = readCases(check.string('--bfcl', values.bfcl), kind);
  return all.filter((_, at) => (at * each) % all.length < each);
});

async function score(command: readonly string[]) {
  await using server = await startServer(command, machine);
  const client = new OpenAI({ baseURL: `${server.url}/v1`, apiKey: 'none', maxRetries: 0 });
  const started = performance.now();
  let [right, failed] = [0, 0];
  for (const { messages, tools, isRight } of cases) {
    const reply = await client.chat.completions
      .create({ model: 'any', messages, tools, temperature: 0, max_tokens: 256 })
      .catch(() => undefined);
    const calls = (reply?.choices[0]?.message.tool_calls ?? []).flatMap((call) =>
      call.type === 'function'
        ? { name: call.function.name, arguments: parseJson(call.function.arguments) }
        : [],
    );
    right += Number(isRight(calls));
    failed += Number(!reply);
  }
  return { right, failed, seconds: (performance.now() - started) / 1000 };
}

const ours = await score(PAGEWISE_SERVE);
const theirs = await score([
  check.string('--llama-server', values['llama-server']),
  '--jinja',
  '--ctx-size',
  '8192',
]);
const print = startRecording(
  'tools',
  ['Server      ', ['Right calls', '{0}'], ['Failed requests', '{0}'], ['Seconds', '{0}'], 'Target'],
  `${basename(machine.model)}, on ${cases.length} cases.`,
);
print([
  'pagewise',
  ours.right,
  ours.failed,
  ours.seconds,
  verdict(ours.right >= theirs.right - TOLERANCE * cases.length),
]);
print(['llama-server', theirs.right, theirs.failed, theirs.seconds, null]);
