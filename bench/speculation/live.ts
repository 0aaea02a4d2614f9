// A real model's decode over HTTP, with and without speculation. README.md describes it. Exits with 1 if a target is
// missed.
import { basename } from 'node:path';
import { parseArgs } from 'node:util';
import OpenAI from 'openai';
import { median } from '../../lib/bench/measure.js';
import * as check from '../../lib/checks.js';
import { capabilities } from '../../lib/index.js';
import { annotate, startRecording } from '../results/recorder.js';
import { PAGEWISE_SERVE, startServer } from '../server/process.js';
import { verdict } from '../verdict.js';
import { REWRITE, STORIES } from './prompts.js';

const NGRAM_SETTINGS = [
  '--spec-type ngram-mod',
  '--spec-type ngram-mod --spec-ngram-mod-n-match 4 --spec-ngram-mod-n-min 4 --spec-ngram-mod-n-max 32',
  '--spec-type ngram-map-k --spec-ngram-map-k-size-n 3 --spec-ngram-map-k-size-m 15',
  '--spec-type ngram-simple',
  '--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 15',
  '--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 31',
];

const { values } = parseArgs({
  options: {
    model: { type: 'string' },
    'llama-server': { type: 'string' },
    llama: { type: 'string', multiple: true, default: NGRAM_SETTINGS },
    rounds: { type: 'string', default: '7' },
    threads: { type: 'string', default: `${capabilities().cores}` },
  },
});
const machine = {
  model: check.string('--model', values.model),
  threads: check.integer('--threads', Number(values.threads), 1),
};
const rounds = check.integer('--rounds', Number(values.rounds), 1);

interface Case {
  title: string;
  prompts: string[];
  fields: { max_tokens: number; temperature?: number };
  target: number;
}

const EDIT: Case = {
  title: 'Rewriting a file',
  prompts: [REWRITE],
  fields: { max_tokens: 320, temperature: 0 },
  target: 2.5,
};
const CASES: Case[] = [
  EDIT,
  { title: 'Prose', prompts: STORIES.slice(0, 1), fields: { max_tokens: 200 }, target: 0.97 },
  { title: 'Prose, 8 clients', prompts: STORIES, fields: { max_tokens: 120 }, target: 0.97 },
];

/** The rate is of all clients' tokens after their first, from the first token of any to the last. */
async function run(url: string, { prompts, fields }: Case, more: object = {}) {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'none' });
  let [started, tokens, accepted] = [Infinity, 0, 0];
  const ask = async (content: string) => {
    let text = '';
    for await (const { choices, usage } of await client.chat.completions.create({
      ...{ model: 'any', seed: 1, ...fields, ...more },
      messages: [{ role: 'user', content }],
      stream: true,
      stream_options: { include_usage: true },
    })) {
      text += choices[0]?.delta.content ?? '';
      if (text) started = Math.min(started, performance.now());
      tokens += usage ? usage.completion_tokens - 1 : 0;
      accepted += usage?.completion_tokens_details?.accepted_prediction_tokens ?? 0;
    }
    return text;
  };
  const replies = await Promise.all(prompts.map(ask));
  return {
    rate: (1000 * tokens) / (performance.now() - started),
    share: accepted / tokens,
    text: replies.join(),
  };
}

/** Each run has a new server, since ngram-mod would remember the last one's reply. */
async function bestOfLlama(program: string) {
  const rateWith = async (settings: string) => {
    await using server = await startServer([program, '--ctx-size', '2048', ...settings.split(' ')], machine);
    const { rate } = await run(server.url, EDIT);
    console.log(`llama-server ${settings}: ${rate.toFixed(1)}`);
    return rate;
  };
  let best = { rate: 0, settings: '' };
  for (const settings of values.llama) {
    const rate = await rateWith(settings);
    if (rate > best.rate) best = { rate, settings };
  }
  const rates = [best.rate];
  while (rates.length < rounds) rates.push(await rateWith(best.settings));
  return { ...best, rate: median(rates) };
}

const llama = values['llama-server'] === undefined ? undefined : await bestOfLlama(values['llama-server']);
await using server = await startServer(PAGEWISE_SERVE, machine);
const print = startRecording('speculation', [
  'Reply           ',
  'Without',
  'With   ',
  ['Tokens from drafts', '{0}%'],
  ['Times as fast      ', '{2}× ({2}) {}'],
  'llama-server',
  ['Over llama-server', '{2}× {}'],
]);
for (const one of CASES) {
  const rates = { on: [] as number[], off: [] as number[] };
  const shares: number[] = [];
  const texts = new Set<string>();
  for (let turn = 0; turn < 2 * rounds; turn++) {
    // On, off, off, on, so that drift favours neither.
    const mode = (turn + 1) % 4 < 2 ? 'on' : 'off';
    const { rate, share, text } = await run(server.url, one, { speculate: mode === 'on' });
    rates[mode].push(rate);
    if (mode === 'on') shares.push(share);
    texts.add(text);
  }
  if (texts.size > 1) throw new Error(`${one.title}: the replies differ`);
  const gain = median(rates.on.map((rate, round) => rate / (rates.off[round] as number)));
  const on = median(rates.on);
  const peer = one === EDIT ? llama?.rate : undefined;
  print([
    ...[one.title, median(rates.off), on, 100 * median(shares)],
    [gain, one.target, verdict(gain >= one.target)],
    peer ?? null,
    peer ? [on / peer, verdict(on > peer)] : null,
  ]);
}
const peerNote = llama ? `llama-server's best setting was \`${llama.settings}\`.` : '';
annotate(
  'speculation',
  `Tokens a second on ${basename(machine.model)}, as medians of ${rounds} rounds. The gain is the median of the rounds' own ratios. ${peerNote}`,
);
