// llama.cpp and ik_llama.cpp, each through its own llama-bench. Neither samples.
import { z } from 'zod';
import { bestOf, type Engine, type Run, type Task } from './engine.js';
import { runProgram } from './program.js';

const Tests = z.array(
  z.object({ build_commit: z.string(), n_gen: z.number(), samples_ts: z.array(z.number()) }),
);

/** The commit of each llama-bench that has run, by its path. */
export const commits = new Map<string, string>();

async function bench(program: string, { path, threads }: Task, args: (string | number)[]) {
  const ended = await runProgram(program, ['-m', path, '-t', threads, '-fa', 1, '-o', 'json', ...args]);
  // ik_llama.cpp logs some lines to standard output, among the JSON.
  const json = ended.output.split('\n').filter((line) => /^([[\]]$| {2}[{}]| {4}")/.test(line));
  const tests = Tests.parse(JSON.parse(json.join('')));
  const best = (decodes: boolean) =>
    Math.max(...tests.flatMap(({ n_gen, samples_ts }) => (n_gen > 0 === decodes ? samples_ts : [])));
  for (const { build_commit } of tests) commits.set(program, build_commit);
  return { ...ended, rates: { prefill: best(false), decode: best(true) } };
}

export const llamaCpp = (program: string): Engine => ({
  async short(task) {
    const args = ['-p', task.prompt, '-n', task.reply, '-r', task.repetitions, '--progress'];
    const { rates, log, find } = await bench(program, task, args);
    const peakBytes = log.findLast((line) => line.peakBytes)?.peakBytes;
    return { ...rates, loadSeconds: find(/warmup prompt run/).seconds, peakBytes };
  },

  // llama-bench does not report how long the depth took, so that is read from its progress.
  async deep(task, depth) {
    const args = ['-p', 0, '-n', task.reply, '-d', depth, '-r', 1, '--progress'];
    const { rates, find } = await bench(program, task, args);
    return { ...rates, prefill: depth / (find(/: generation run/).seconds - find(/depth run/).seconds) };
  },
});

/** How much faster a setting must decode on a short context to be worth a deep run of its own. */
const WORTH_A_RUN = 1.05;

export function ikLlama(program: string): Engine {
  /** Without and with repacking. It warms up on one token only, so it gets one more repetition. */
  async function bothWays(task: Task): Promise<(Run & { repack: number })[]> {
    const runs = [];
    for (const repack of [0, 1]) {
      const args = ['-p', task.prompt, '-n', task.reply, '-r', task.repetitions + 1, '-rtr', repack];
      runs.push({ ...(await bench(program, task, args)).rates, repack });
    }
    return runs;
  }

  return {
    short: async (task) => bestOf(await bothWays(task)),

    async deep(task, depth) {
      const tried = (await bothWays(task)).sort((a, b) => b.prefill - a.prefill);
      const runs: Run[] = [];
      for (const [place, { repack, decode }] of tried.entries()) {
        if (place > 0 && decode < WORTH_A_RUN * (tried[0]?.decode ?? 0)) continue;
        // -gp times only the reply. The prompt's time is in the log.
        const args = ['-p', 0, '-n', 0, '-gp', `${depth},${task.reply}`, '-r', 1, '-rtr', repack, '-v'];
        const { rates, find } = await bench(program, task, args);
        runs.push({ ...rates, prefill: find(/prompt eval time.* ([\d.]+) tokens per second/).value });
      }
      return bestOf(runs);
    },
  };
}
