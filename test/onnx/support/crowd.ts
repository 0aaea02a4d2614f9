import type { Model } from '../../../lib/onnx/index.js';

interface Order {
  prompt: number[];
  maxTokens: number;
  /** Aborts once this many tokens have come. At 0 the request is still waiting, or reading its prompt. */
  abortAfter?: number;
}

interface Outcome {
  tokens: number[];
  /** The error's code, if the request failed. */
  failure?: string;
}

async function place(model: Model, { prompt, maxTokens, abortAfter }: Order): Promise<Outcome> {
  const controller = new AbortController();
  const tokens: number[] = [];
  // No answer can be read before the next tick.
  if (abortAfter === 0) process.nextTick(() => controller.abort());
  try {
    for await (const token of model.generate(prompt, { maxTokens, signal: controller.signal })) {
      if (tokens.push(token) === abortAfter) controller.abort();
    }
    return { tokens };
  } catch (error) {
    return { tokens, failure: (error as { code?: string }).code ?? String(error) };
  }
}

/** Each client takes the next order when its last one has ended. */
export async function serveCrowd(
  model: Model,
  orders: readonly Order[],
  clients: number,
): Promise<Outcome[]> {
  const outcomes: Outcome[] = [];
  const queue = orders.entries();
  const client = async () => {
    for (const [index, order] of queue) outcomes[index] = await place(model, order);
  };
  await Promise.all(Array.from({ length: clients }, client));
  return outcomes;
}
