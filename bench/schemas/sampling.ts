// The time to draw a token under a schema, beside a free draw from the same logits.
// Usage: tsx bench/schemas/sampling.ts FILE, where FILE is the tokenizer.json of a Unigram tokenizer.
import { readFileSync } from 'node:fs';
import { normals } from '../../lib/bench/random.js';
import { compilePattern } from '../../lib/chat/constraint.js';
import { Grammars } from '../../lib/model/grammar.js';
import { toSampling } from '../../lib/model/requests.js';
import { Sampler } from '../../lib/model/sampler.js';
import { startRecording } from '../results/recorder.js';

const vocab: [string, number][] = JSON.parse(readFileSync(process.argv[2] ?? '', 'utf8')).model.vocab;
const words = vocab.map(([text]) => text.replaceAll('▁', ' '));
const pieces = [
  ...Array.from({ length: 256 }, (_, byte) => Buffer.of(byte)),
  ...words.map((word) => Buffer.from(word)),
];
const offsets = new Uint32Array(pieces.length + 1);
for (const [token, { length }] of pieces.entries()) offsets[token + 1] = (offsets[token] as number) + length;
const grammars = new Grammars({ bytes: Buffer.concat(pieces), offsets });

const some = words.slice(1000, 1030);
const CASES: Record<string, [schema: object, value: unknown]> = {
  string: [{ type: 'string' }, some.join('')],
  maxLength: [{ type: 'string', maxLength: 1000 }, some.join('')],
  'set of strings': [{ items: { type: 'string' }, uniqueItems: true }, some],
  'enum of 20,000': [{ items: { enum: words.slice(1000, 21_000) } }, some],
};
const SETTINGS = { greedy: {}, 'top-k 40': { temperature: 1, topK: 40 }, 'no filter': { temperature: 1 } };

/** Processor time for each byte of the value, which the model favours. */
function millisecondsFor(sampling: object, value: unknown, json?: object): number {
  const matcher =
    json && grammars.match(compilePattern({ json, path: 'schema' }, 'schema'), new Int32Array());
  const sampler = new Sampler(toSampling(sampling, pieces.length), []);
  const bytes = Buffer.from(JSON.stringify(value));
  const start = process.cpuUsage();
  for (const byte of bytes) {
    const logits = normals(pieces.length).slice();
    logits[byte] = 10;
    sampler.next(logits, matcher);
    matcher?.accept(byte);
  }
  const { user, system } = process.cpuUsage(start);
  return (user + system) / 1000 / bytes.length;
}

const row = (value: unknown, schema?: object) =>
  Object.values(SETTINGS).map((sampling) => millisecondsFor(sampling, value, schema));
// To warm up.
row(some, {});
const note = `Milliseconds a token, with ${pieces.length} tokens.`;
console.log(`${note}\n`);
const print = startRecording('schema-sampling', ['Schema'.padEnd(14), ...Object.keys(SETTINGS)], note);
print(['free', ...row(some)]);
for (const [name, [schema, value]] of Object.entries(CASES)) print([name, ...row(value, schema)]);
