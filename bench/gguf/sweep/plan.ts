import { tokensFor } from '../../onnx/tokens.js';

/** Tokens, and the lengths after which logits are compared, in rising order. */
export interface Text {
  tokens: number[];
  stops: number[];
}

/** For each text, its logits at each stop. */
export type Logits = Float32Array[][];

// Gaps of one are decodes. The others are uneven, and cross the edges of pages.
const GAPS = [37, 1, 1, 50, 1, 19, 1, 1];
const MOST_STOPS = 24;

/**
 * Three texts, with stops spread over their last tokens. The two short ones keep in step, since recurrent
 * models pack only rows of one length.
 */
export function planTexts(length: number, vocabSize: number): Text[] {
  const short = Math.min(length, 100);
  return [length, short, short].map((end, text) => {
    const stops: number[] = [];
    for (
      let stop = end;
      stop > 0 && stops.length < MOST_STOPS;
      stop -= GAPS[(stops.length + Math.sign(text)) % GAPS.length] ?? 1
    ) {
      stops.unshift(stop);
    }
    return { tokens: tokensFor(`text ${text}`, end).map((token) => token % vocabSize), stops };
  });
}
