// llama.cpp's own logits, through node-llama-cpp. An f32 cache and no flash attention keep its rounding small.
import type { ControlledEvaluateInputItem, Token } from 'node-llama-cpp';
import { answerWith } from '../child.js';
import { openLlama } from '../engines/llama.js';
import type { Logits, Text } from './plan.js';

const llama = openLlama(1);

const reference = {
  async logits(modelPath: string, texts: Text[], vocabSize: number, batchSize: number): Promise<Logits> {
    await using model = await (await llama).loadModel({ modelPath, ignoreMemorySafetyChecks: true });
    const results: Logits = [];
    for (const { tokens, stops } of texts) {
      await using context = await model.createContext({
        contextSize: tokens.length + 2,
        batchSize,
        threads: 1,
        flashAttention: false,
        experimentalKvCacheKeyType: 'F32',
        experimentalKvCacheValueType: 'F32',
        ignoreMemorySafetyChecks: true,
      });
      const input = (tokens as Token[]).map(
        (token, i): ControlledEvaluateInputItem =>
          stops.includes(i + 1) ? [token, { generateNext: { logits: true } }] : token,
      );
      const outputs = await context.getSequence().controlledEvaluate(input);
      results.push(
        stops.map((stop) =>
          Float32Array.from(
            { length: vocabSize },
            (_, token) => outputs[stop - 1]?.next.logits?.get(token as Token) ?? Number.NaN,
          ),
        ),
      );
    }
    return results;
  },
};

export type Reference = typeof reference;

answerWith(reference);
