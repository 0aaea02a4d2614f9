// Sends schemas of JSONSchemaBench to the server while another client streams, and checks the replies with Ajv.
// Usage: npm run bench:schemas -- FOLDER [--count 2000] [--seed 1], where FOLDER is that repository's `data`.
import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { parseArgs } from 'node:util';
import { TO_END_SOON } from './model.js';
import { sampleOf } from './sample.js';
import { keepStreaming, startServer } from './server.js';
import { type Validator, validatorFor } from './validator.js';

const REPLIES = 2;
const SAMPLING = { temperature: 1, top_k: 0, top_p: 1, min_p: 0, logit_bias: TO_END_SOON, max_tokens: 1500 };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { count: { type: 'string', default: '2000' }, seed: { type: 'string', default: '1' } },
});
const [folder = ''] = positionals;
if (!folder) throw new TypeError("give the path of JSONSchemaBench's folder `data`");
const seed = Number(values.seed);
const schemaAt = (path: string): object => JSON.parse(readFileSync(join(folder, path), 'utf8'));

interface Outcome {
  path: string;
  status: number;
  /** The replies that ended. */
  texts: string[];
  /** The other client's longest wait within a stream. */
  delayMs: number;
}

interface Choice {
  finish_reason: string;
  message: { content: string };
}

async function send(paths: string[]): Promise<{ outcomes: Outcome[]; startMs: number }> {
  await using server = await startServer();
  const outcomes: Outcome[] = [];
  let [startMs, isDone] = [0, false];
  const streaming = keepStreaming(
    server,
    () => isDone,
    (ms, isFirst) => {
      const outcome = outcomes.at(-1);
      if (isFirst) startMs = Math.max(startMs, ms);
      else if (outcome) outcome.delayMs = Math.max(outcome.delayMs, ms);
    },
  );
  for (const [index, path] of paths.entries()) {
    const outcome: Outcome = { path, status: 0, texts: [], delayMs: 0 };
    outcomes.push(outcome);
    const response_format = { type: 'json_schema', json_schema: { name: 'x', schema: schemaAt(path) } };
    const reply = await server.ask({ ...SAMPLING, n: REPLIES, seed: seed + index, response_format });
    const { choices = [], error } = (await reply.json()) as {
      choices?: Choice[];
      error?: { message: string };
    };
    outcome.status = reply.status;
    outcome.texts = choices
      .filter((choice) => choice.finish_reason === 'stop')
      .map(({ message }) => message.content);
    if (error) console.log(`${reply.status} ${path}: ${error.message.slice(0, 300)}`);
  }
  isDone = true;
  await streaming;
  return { outcomes, startMs };
}

function judge({ path, status, texts }: Outcome) {
  const counts = {
    schemas: 1,
    refused: Number(status === 400),
    errors: Number(status !== 200 && status !== 400),
    finished: texts.length,
    unchecked: 0,
    wrong: 0,
  };
  let wrongIn: Validator;
  try {
    wrongIn = validatorFor(texts.length > 0 ? schemaAt(path) : {});
  } catch (error) {
    console.log(`Ajv cannot compile ${path}: ${error}`);
    return { ...counts, unchecked: texts.length };
  }
  for (const text of texts.filter(wrongIn)) {
    counts.wrong++;
    console.log(`wrong ${path}: ${wrongIn(text)}: ${text}`);
  }
  return counts;
}

// Ajv runs afterwards, so that its time is not taken for the server's.
const { outcomes, startMs } = await send(sampleOf(folder, Number(values.count), seed));
const table: Record<string, Record<string, number>> = {};
for (const outcome of outcomes) {
  const counts = judge(outcome);
  for (const name of [dirname(outcome.path), 'all']) {
    const row = table[name] ?? {};
    for (const [key, count] of Object.entries(counts)) row[key] = (row[key] ?? 0) + count;
    row.delayMs = Math.max(row.delayMs ?? 0, Math.ceil(outcome.delayMs));
    table[name] = row;
  }
}
const { all: total = {}, ...sets } = table;
console.table({ ...sets, all: total });
const { schemas = 0, refused = 0, errors, finished = 0, wrong, delayMs = 0 } = total;
const asked = REPLIES * (schemas - refused);
console.log(
  `${finished} of ${asked} replies finished, for ${outcomes.filter(({ texts }) => texts.length > 0).length} schemas.`,
);
console.log(`The other client's longest wait for a new stream was ${Math.ceil(startMs)} ms.`);
if (wrong || errors || refused > schemas / 10 || delayMs >= 1000 || finished <= asked / 2)
  process.exitCode = 1;
