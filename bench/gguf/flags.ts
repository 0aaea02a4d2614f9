// The flags of compare.ts. A list has commas between its values.
import { basename } from 'node:path';
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { capabilities } from '../../lib/index.js';
import { KV_TYPES } from '../../lib/layer-types.js';
import { defaultKvType } from '../../lib/model/default-type.js';
import { choices, count, counts, text } from '../flags.js';

const { values } = parseArgs({
  options: {
    model: { type: 'string' },
    name: { type: 'string' },
    cases: text('first,decode,clients'),
    depths: text('128,2048,8000'),
    shared: text('4000'),
    reply: text('32'),
    passes: text('1'),
    rounds: text('5'),
    'round-tokens': text('16'),
    threads: text(String(capabilities().cores)),
    flash: text('on,off'),
    batches: text('512'),
    kv: text(`${defaultKvType()},i8`),
    chunks: { type: 'string' },
  },
});

export const flags = {
  model: check.string('--model', values.model),
  name: values.name ?? basename(values.model ?? ''),
  cases: choices('--cases', values.cases, ['first', 'decode', 'clients']),
  depths: counts('--depths', values.depths),
  shared: count('--shared', values.shared),
  reply: count('--reply', values.reply),
  passes: count('--passes', values.passes),
  rounds: count('--rounds', values.rounds),
  roundTokens: count('--round-tokens', values['round-tokens']),
  threads: counts('--threads', values.threads),
  flash: choices('--flash', values.flash, ['on', 'off']),
  batches: counts('--batches', values.batches),
  kv: choices('--kv', values.kv, KV_TYPES),
  chunks: values.chunks === undefined ? [undefined] : counts('--chunks', values.chunks),
};
