// Compares pagewise/gguf with llama.cpp on every GGUF file in a folder. README.md describes it.
import { readdirSync } from 'node:fs';
import { resolve } from 'node:path';
import { isDeepStrictEqual, parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { Child } from './child.js';
import { withSmallBudget } from './sweep/budget.js';
import type { Logits } from './sweep/plan.js';
import type { Reference } from './sweep/reference.js';
import type { Subject } from './sweep/subject.js';

// Both sides compute in f32, and differ only in the order of their sums, which costs about 2e-7.
const TOLERANCE = 1e-5;
// Some graphs magnify that: ggml's GELU rounds to f16, for one. There the yardstick is how far llama.cpp is
// from itself when it takes one token at a time.
const TIMES_OWN_SPREAD = 4;
const MOST_TOLERANCE = 1e-2;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    tokens: { type: 'string', default: '250' },
    only: { type: 'string', default: '' },
    fault: { type: 'boolean', default: false },
  },
});
const folder = check.string('the folder', positionals[0]);
const leastTokens = check.integer('--tokens', Number(values.tokens), 1);

const subject = new Child<Subject>(new URL('sweep/subject.ts', import.meta.url));
const reference = new Child<Reference>(new URL('sweep/reference.ts', import.meta.url));

type Verdict = 'match' | 'refused' | 'WRONG' | 'INEXACT' | 'FAILED' | 'UNCHECKED';

/** Relative L2 error, or NaN. */
function errorOf(actual: Float32Array | undefined, expected: Float32Array | undefined): number {
  if (!actual || actual.length !== expected?.length) return Number.NaN;
  const squares = (vector: Float32Array) => vector.reduce((sum, value) => sum + value * value, 0);
  return Math.sqrt(squares(actual.map((value, i) => value - (expected[i] ?? 0))) / squares(expected));
}

function worstError(actual: Logits, expected: Logits): number {
  return Math.max(
    ...expected.flatMap((stops, text) => stops.map((logits, stop) => errorOf(actual[text]?.[stop], logits))),
  );
}

async function judge(path: string): Promise<[Verdict, string]> {
  const failure = (error: NodeJS.ErrnoException) => error;
  const ours = await subject.call('logits', path, leastTokens, values.fault).catch(failure);
  if (ours instanceof Error) return [ours.code === 'UNSUPPORTED' ? 'refused' : 'FAILED', ours.message];
  const ask = (batch: number) =>
    reference.call('logits', path, ours.texts, ours.vocabSize, batch).catch(failure);
  const theirs = await ask(512);
  if (theirs instanceof Error) return ['UNCHECKED', theirs.message];

  const lastStops = theirs.map((stops) => stops.slice(-1));
  const worst = Math.max(worstError(ours.packed, theirs), worstError(ours.resumed, lastStops));
  const stepwise = worst < TOLERANCE || worst > MOST_TOLERANCE ? theirs : await ask(1);
  if (stepwise instanceof Error) return ['UNCHECKED', stepwise.message];
  const spread = worstError(stepwise, theirs);
  const hasSameBits = [ours.resumed, ours.cold].every((ends) =>
    isDeepStrictEqual(
      ends,
      ours.packed.map((stops) => stops.slice(-1)),
    ),
  );
  const notes = [
    hasSameBits ? 'same bits' : 'other bits',
    `${worst.toExponential(1)} over ${ours.texts[0]?.tokens.length} tokens`,
    spread > 0 && `llama.cpp's own spread ${spread.toExponential(1)}`,
    ours.reach > 0 && `sees ${ours.reach}`,
    ours.selects > 0 && `selects ${ours.selects}`,
    ours.unpackedBecause && `unpacked: ${ours.unpackedBecause}`,
    ours.inexactBecause && `inexact: ${ours.inexactBecause}`,
  ];
  const ifClose = hasSameBits || ours.inexactBecause ? 'match' : 'INEXACT';
  return [
    worst < Math.max(TOLERANCE, TIMES_OWN_SPREAD * spread) ? ifClose : 'WRONG',
    notes.filter(Boolean).join(', '),
  ];
}

const files = readdirSync(folder).filter(
  (name) => name.endsWith('.gguf') && new RegExp(values.only).test(name),
);
if (files.length === 0) throw new RangeError(`${folder} has no GGUF file that --only matches`);
const counts = new Map<Verdict, number>();
for (const name of files.sort()) {
  const [verdict, note] = await withSmallBudget(resolve(folder, name), judge);
  counts.set(verdict, (counts.get(verdict) ?? 0) + 1);
  console.log(`${verdict.padEnd(10)}${name.padEnd(34)}${note.replaceAll('\n', ' ')}`);
  if (verdict !== 'match' && verdict !== 'refused') process.exitCode = 1;
}
subject.close();
reference.close();
console.log(
  `\n${files.length} files: ${Array.from(counts, ([verdict, count]) => `${count} ${verdict}`).join(', ')}`,
);
