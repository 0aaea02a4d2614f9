// The two tables of a comparison: every contender's result, and each row's speed-up beside its target.
import { figure, startTable } from '../../lib/bench/table.js';
import { verdict } from '../verdict.js';
import { MEAN_TARGET, TARGETED_ROWS, targetOf } from './rows.js';
import { geometricMean, type Result, type Row, score } from './score.js';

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
    'Fastest peer',
    'ms     ',
    'Error ',
    'Speed-up',
    'Target      ',
  ];
  const print = startTable([...ROW_TITLES, ...titles], log);
  const scores = rows.flatMap((row) => score(row) ?? []);
  for (const { workload, size, entry, rival, speedUp, lessAccurate } of scores) {
    const target = targetOf(workload, size);
    print([
      workload,
      size,
      ...[entry.setting, figure(entry.minimum), errorOf(entry)],
      ...[rival.name, figure(rival.minimum), errorOf(rival)],
      `${times(speedUp)}${lessAccurate ? ' †' : ''}`,
      target === undefined ? '' : `${times(target)} ${verdict(speedUp >= target)}`,
    ]);
  }
  if (scores.some(({ lessAccurate }) => lessAccurate))
    log(
      '\n† No type of this size is as accurate as that peer, so pagewise enters with its most accurate one.',
    );

  const targeted = scores.filter(({ workload, size }) => targetOf(workload, size) !== undefined);
  if (targeted.length === TARGETED_ROWS) {
    const mean = geometricMean(targeted);
    log(`\nGeometric mean ${times(mean)}, target ${times(MEAN_TARGET)}: ${verdict(mean >= MEAN_TARGET)}`);
  } else if (scores.length > 1) log(`\nGeometric mean of these rows ${times(geometricMean(scores))}`);
}
