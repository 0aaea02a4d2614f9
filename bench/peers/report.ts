// The two tables of a comparison: every contender's result, and each row's speed-up beside its target.
import { figure, startTable } from '../../lib/bench/table.js';
import { annotate, startRecording } from '../results/recorder.js';
import type { Column } from '../results/table.js';
import { verdict } from '../verdict.js';
import { MEAN_TARGET, TARGETED_ROWS, targetOf } from './rows.js';
import { geometricMean, type Result, type Row, type Score, score } from './score.js';

type Log = (line: string) => void;

const ROW_TITLES = ['Workload     ', 'Size   '];

const times = (ratio: number): string => `${ratio.toFixed(2)}×`;
const errorOf = ({ error }: Result): string => error.toExponential(1);

/** Returns what prints a row's results. */
export function startResults(log: Log): (row: Row) => void {
  log('');
  const titles = ['Contender   ', 'Min ms ', 'Median ', 'Error ', 'Setting, or why it did not run'];
  const print = startTable([...ROW_TITLES, ...titles], log);
  return ({ workload, size, pagewise, peers, refusals }) => {
    for (const result of [...pagewise, ...peers]) {
      const { name, minimum, median, setting } = result;
      print([workload, size, name, figure(minimum), median ? figure(median) : '', errorOf(result), setting]);
    }
    for (const [name, reason] of Object.entries(refusals)) print([workload, size, name, '', '', '', reason]);
  };
}

const SCORE_COLUMNS: Column[] = [
  ...ROW_TITLES,
  'pagewise',
  'ms     ',
  ['Error ', '{e}'],
  ['Of limit', '{0}%'],
  'Fastest peer',
  'ms     ',
  ['Error ', '{e}'],
  ['Speed-up', '{2}× {}'],
  ['Target      ', '{2}× {}'],
  ['Faster, with more error', '{} {2}× at {e}'],
];

/** `method` is recorded with the table. */
export function printScores(rows: Row[], log: Log, method: string): void {
  log('');
  const print = startRecording('peers', SCORE_COLUMNS, method, log);
  const scores = rows.flatMap((row) => score(row) ?? []);
  for (const { workload, size, entry, rival, speedUp, lessAccurate, fastest } of scores) {
    const target = targetOf(workload, size);
    print([
      ...[workload, size],
      ...[entry.setting, entry.minimum, entry.error, 100 * (entry.ofLimit ?? Number.NaN)],
      ...[rival.name, rival.minimum, rival.error],
      [speedUp, lessAccurate ? '†' : null],
      target === undefined ? null : [target, verdict(speedUp >= target)],
      fastest === entry ? null : [fastest.setting, rival.minimum / fastest.minimum, fastest.error],
    ]);
  }
  if (scores.some(({ lessAccurate }) => lessAccurate))
    log(
      '\n† No type of this size is as accurate as that peer, so pagewise enters with its most accurate one.',
    );

  if (scores.length < 2) return;
  const means = describeMeans(scores);
  log(`\n${means}`);
  annotate('peers', `${method} ${means}.`);
}

function describeMeans(scores: Score[]): string {
  const mean = geometricMean(scores.map(({ speedUp }) => speedUp));
  const anyError = geometricMean(scores.map(({ rival, fastest }) => rival.minimum / fastest.minimum));
  const isStandard =
    scores.length === TARGETED_ROWS && scores.every(({ workload, size }) => targetOf(workload, size));
  const target = isStandard ? ` (target ${times(MEAN_TARGET)} ${verdict(mean >= MEAN_TARGET)})` : '';
  return `Geometric mean ${times(mean)}${target}; ${times(anyError)} in each size's fastest type, whatever its error`;
}
