// The flags of compare.ts. A list has commas between its values.
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { capabilities } from '../../lib/index.js';
import { KV_TYPES } from '../../lib/layer-types.js';
import { defaultKvType } from '../../lib/model/default-type.js';

const text = (fallback: string) => ({ type: 'string', default: fallback }) as const;

const { values } = parseArgs({
  options: {
    model: { type: 'string' },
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
    parity: { type: 'boolean', default: false },
  },
});

type Name = Exclude<keyof typeof values, 'parity'>;

const count = (name: Name, value = values[name]) => check.integer(`--${name}`, Number(value), 1);
const counts = (name: Name) =>
  String(values[name])
    .split(',')
    .map((value) => count(name, value));
const choices = <Choice extends string>(name: Name, known: readonly Choice[]) =>
  String(values[name])
    .split(',')
    .map((value) => check.oneOf(`--${name}`, value, known));

export const flags = {
  model: check.string('--model', values.model),
  cases: choices('cases', ['first', 'decode', 'clients']),
  depths: counts('depths'),
  shared: count('shared'),
  reply: count('reply'),
  passes: count('passes'),
  rounds: count('rounds'),
  roundTokens: count('round-tokens'),
  threads: counts('threads'),
  flash: choices('flash', ['on', 'off']),
  batches: counts('batches'),
  kv: choices('kv', KV_TYPES),
  chunks: values.chunks === undefined ? [undefined] : counts('chunks'),
  parity: values.parity,
};
