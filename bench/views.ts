// Records a view of `pagewise bench` as a table.
import { describeRates, type timeView } from '../lib/bench/run.js';
import { record } from './results/recorder.js';

type Timed = Awaited<ReturnType<typeof timeView>>;

/** These views vary one size, which ends each workload's name. They get a column for each size. */
const FIGURES: Record<string, 'minimum' | 'gflops' | 'ratio'> = {
  bf16: 'minimum',
  shapes: 'gflops',
  long: 'ratio',
};

export function recordView(view: string, { machine, results }: Timed): void {
  const figure = FIGURES[view];
  const note = `${describeRates(machine)}.`;
  if (figure === undefined) {
    record(`attention-${view}`, {
      note,
      columns: ['Workload', 'KV', 'ms', ['Ratio', '{2}'], 'GFLOP/s', 'GB/s'],
      rows: results.map(({ workload, kv, minimum, ratio, gflops, gbps }) => [
        workload,
        kv,
        minimum,
        ratio,
        gflops,
        gbps,
      ]),
    });
    return;
  }
  const cells = results.map((result) => {
    const [kind, size = ''] = result.workload.split('-');
    return { call: `${kind}, ${result.kv}`, size, value: result[figure] };
  });
  const sizes = [...new Set(cells.map(({ size }) => size))];
  const rows = [...new Set(cells.map(({ call }) => call))].map((call) => [
    call,
    ...sizes.map((size) => cells.find((cell) => cell.call === call && cell.size === size)?.value ?? null),
  ]);
  record(`attention-${view}`, { note, columns: ['Call', ...sizes], rows });
}
