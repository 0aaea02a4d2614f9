export interface Setup {
  onnx: string;
  gguf: string;
  threads: number;
}

/** Greedy generation that never stops early, and reuses what it can of earlier calls. */
export interface Engine {
  generate(prompt: number[], count: number): AsyncIterable<number>;
  /** Serves one client for each question, all at once. The questions are of one length. */
  serve(system: number[], questions: number[][], count: number): Promise<void>;
  close(): Promise<unknown>;
}

export async function drain(tokens: AsyncIterable<number>): Promise<void> {
  for await (const _ of tokens);
}
