// The time of a pass of a few tokens: that many requests decode together, each with a token in every pass.
import { startRecording } from '../results/recorder.js';
import { verdict } from '../verdict.js';
import { loadModel } from './built.js';
import type { Task } from './engine.js';
import { arrivals, newPrompt } from './pagewise.js';

const SIZES = [1, 2, 4, 8, 16];
/** The most time for a pass of so many tokens, over that of a pass of one. */
const TARGETS = new Map([[4, 1.4]]);

function medianGap(times: number[]): number {
  const gaps = times.slice(1).map((time, i) => time - (times[i] ?? 0));
  return gaps.sort((a, b) => a - b)[gaps.length >> 1] ?? Number.NaN;
}

export async function batchTable({ path, reply, threads }: Task, rounds: number): Promise<void> {
  await using model = await loadModel(path, { threads });
  const least = SIZES.map(() => Number.POSITIVE_INFINITY);
  for (let round = 0; round < rounds; round++) {
    for (const [i, size] of SIZES.entries()) {
      const requests = Array.from({ length: size }, () =>
        arrivals(model, newPrompt(model, 1), { maxTokens: reply + 1, temperature: 0 }),
      );
      // The median leaves out the first and last passes, which some requests may miss.
      least[i] = Math.min(least[i] ?? 0, medianGap((await Promise.all(requests)).at(-1) ?? []));
    }
  }
  const print = startRecording('models-batch', [
    ['Tokens in a pass', '{0}'],
    'ms    ',
    ['Over a pass of one', '{2}×'],
    ['Target      ', '{2}× {}'],
  ]);
  for (const [i, size] of SIZES.entries()) {
    const [one = 0, seconds = 0, target] = [least[0], least[i], TARGETS.get(size)];
    print([size, 1000 * seconds, seconds / one, target ? [target, verdict(seconds / one <= target)] : null]);
  }
}
