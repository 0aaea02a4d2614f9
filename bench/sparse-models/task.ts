/** A prompt, and then a reply of single tokens, on top of `depth` cached tokens. */
export interface Task {
  path: string;
  threads: number;
  depth: number;
  prompt: number;
  reply: number;
}

/** Rates are in tokens a second. The decode's is that of the median pass. */
export interface Run {
  prefill: number;
  decode: number;
  scratchMebibytes: number;
}
