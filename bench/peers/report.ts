// The two tables of a comparison: every contender's result, and each row's speed-up beside its target.
import { figure, percent, startTable } from '../../lib/bench/table.js';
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

export function printScores(rows: Row[], log: Log): void {
  log('');
  const titles = [
    'pagewise',
    'ms     ',
    'Error ',
    'Of limit',
    'Fastest peer',
    'ms     ',
    'Error ',
    'Speed-up',
    'Target      ',
    'Faster, with more error',
  ];
  const print = startTable([...ROW_TITLES, ...titles], log);
  const scores = rows.flatMap((row) => score(row) ?? []);
  for (const { workload, size, entry, rival, speedUp, lessAccurate, fastest } of scores) {
    const target = targetOf(workload, size);
    print([
      workload,
      size,
      ...[entry.setting, figure(entry.minimum), errorOf(entry), percent(entry.ofLimit ?? Number.NaN)],
      ...[rival.name, figure(rival.minimum), errorOf(rival)],
      `${times(speedUp)}${lessAccurate ? ' †' : ''}`,
      target === undefined ? '' : `${times(target)} ${verdict(speedUp >= target)}`,
      fastest === entry
        ? ''
        : `${fastest.setting} ${times(rival.minimum / fastest.minimum)} at ${errorOf(fastest)}`,
    ]);
  }
  if (scores.some(({ lessAccurate }) => lessAccurate))
    log(
      '\n† No type of this size is as accurate as that peer, so pagewise enters with its most accurate one.',
    );

  if (scores.length > 1) log(`\n${describeMeans(scores)}`);
}

function describeMeans(scores: Score[]): string {
  const mean = geometricMean(scores.map(({ speedUp }) => speedUp));
  const anyError = geometricMean(scores.map(({ rival, fastest }) => rival.minimum / fastest.minimum));
  const isStandard =
    scores.length === TARGETED_ROWS && scores.every(({ workload, size }) => targetOf(workload, size));
  const target = isStandard ? ` (target ${times(MEAN_TARGET)} ${verdict(mean >= MEAN_TARGET)})` : '';
  return `Geometric mean ${times(mean)}${target}; ${times(anyError)} in each size's fastest type, whatever its error`;
}
