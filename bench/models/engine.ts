// What is asked of each engine.

export const ENGINES = ['llama.cpp', 'ik', 'pagewise'] as const;
export type EngineName = (typeof ENGINES)[number];

export interface Task {
  path: string;
  /** In tokens. */
  prompt: number;
  reply: number;
  repetitions: number;
  threads: number;
}

/** Rates are in tokens a second, and the best of the repetitions. */
export interface Run {
  prefill: number;
  decode: number;
  /** pagewise's decode at temperature 0. */
  greedy?: number;
  loadSeconds?: number;
  peakBytes?: number;
  /** The part of pagewise's peak that is the model's process. */
  modelBytes?: number;
}

export interface Engine {
  /** A prompt, and a reply on an empty context. An untimed prompt comes first. */
  short(task: Task): Promise<Run>;
  /** A prompt of `depth` tokens, once, and a reply that follows it. */
  deep(task: Task, depth: number): Promise<Run>;
}

/** Each figure's best among the runs. The peak memory is the highest. */
export function bestOf(runs: Run[]): Run {
  const pick = (choose: typeof Math.max, name: keyof Run) => {
    const values = runs.flatMap((run) => run[name] ?? []);
    return values.length > 0 ? choose(...values) : undefined;
  };
  return {
    prefill: pick(Math.max, 'prefill') ?? Number.NaN,
    decode: pick(Math.max, 'decode') ?? Number.NaN,
    greedy: pick(Math.max, 'greedy'),
    loadSeconds: pick(Math.min, 'loadSeconds'),
    peakBytes: pick(Math.max, 'peakBytes'),
    modelBytes: pick(Math.max, 'modelBytes'),
  };
}
