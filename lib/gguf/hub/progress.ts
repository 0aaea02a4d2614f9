import { SingleBar } from 'cli-progress';

/** Takes the bytes that are done, and how many there are in all. */
export type Report = (done: number, total: number) => void;

/** Runs `work`, with a bar on stderr from its first report if `shown`. */
export async function withProgress<Result>(
  label: string,
  shown: boolean,
  work: (report: Report) => Promise<Result>,
): Promise<Result> {
  const format = `${label} [{bar}] {percentage}% of {megabytes} MB, {eta_formatted} left`;
  let bar: SingleBar | undefined;
  try {
    return await work((done, total) => {
      if (!shown) return;
      if (bar) return bar.update(done);
      // Without `linewrap`, the bar would switch the terminal's wrapping off, and a killed process would leave it so.
      bar = new SingleBar({ format, noTTYOutput: true, linewrap: true, etaBuffer: 1000 });
      bar.start(total, done, { megabytes: Math.ceil(total / 1e6) });
    });
  } finally {
    bar?.stop();
  }
}
