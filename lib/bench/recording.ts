import type { NativeJoinCosts, NativeRegion } from '../../binding.js';
import { addon } from '../addon.js';
import { Step } from '../step.js';
import { scheduledTime } from './schedule.js';
import type { Trial } from './trial.js';

/** On a shared machine, times fall into a fast and a slow group, and a median can land in either. */
export function lowestDecile(values: number[]): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 10)] ?? Number.NaN;
}

/** A trial's calls as they are planned for some number of threads, run and timed task by task on one. */
export class Recording {
  readonly threads: number;
  readonly #trial: Trial;
  /** The regions of each call. All calls have the same tasks. */
  readonly #calls: NativeRegion[][] = [];
  /** For each step, a call's seconds outside its regions. */
  readonly #serial: number[] = [];

  constructor(trial: Trial, threads: number) {
    this.#trial = trial;
    this.threads = threads;
  }

  get tasks(): number {
    const stages = this.#calls[0]?.flatMap((region) => region.stages) ?? [];
    return stages.reduce((sum, { seconds }) => sum + seconds.length, 0);
  }

  run(): void {
    let [regions, layers] = [[] as NativeRegion[], 1];
    const ms = this.#trial.run({
      before: (step) => addon.recordTasks(Step.handleOf(step), this.threads),
      after: (step, calls) => {
        [regions, layers] = [addon.recordedTasks(Step.handleOf(step)), calls];
      },
    });
    const perCall = regions.length / layers;
    for (let i = 0; i < layers; i++) this.#calls.push(regions.slice(i * perCall, (i + 1) * perCall));
    this.#serial.push(ms / 1000 - regions.reduce((sum, { seconds }) => sum + seconds, 0) / layers);
  }

  /** A call's milliseconds outside its regions: argument checks, and planning. */
  get serialMs(): number {
    return 1000 * lowestDecile(this.#serial);
  }

  /** A call's milliseconds inside its parallel regions, simulated on `threads` cores. */
  regionsMs(costs: NativeJoinCosts): number {
    const regions = (this.#calls[0] ?? []).map(({ threads, stages }, region) => ({
      threads,
      stages: stages.map(({ waitsFor, seconds }, stage) => ({
        waitsFor,
        seconds: seconds.map((_, task) =>
          lowestDecile(this.#calls.map((call) => call[region]?.stages[stage]?.seconds[task] ?? Number.NaN)),
        ),
      })),
    }));
    return 1000 * regions.reduce((sum, region) => sum + scheduledTime(region, costs), 0);
  }
}
