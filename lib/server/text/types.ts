// A request to go on from a text as it is, with no template, and the events of its reply.
import type { ChatRequest, TokenLogprob } from '../../chat/index.js';

/** A gap in a file. */
export interface Gap {
  prefix: string;
  suffix: string;
  /** Other files, or parts of them. The last is the most relevant. */
  files: readonly { filename?: string; text: string }[];
  /** Whether what the context has no room for is left out. If not, the request is refused. */
  trims: boolean;
}

/** In a string, the text of a control token is that token. In a gap it is only text. */
export type TextPrompt = string | readonly number[] | Gap;

/** What ends a reply's text, beside the model and the most tokens. */
export interface Endings {
  stop?: readonly string[];
  /** The reply ends at a later line that has fewer spaces and tabs before it. */
  minIndent?: number;
  /** The reply ends with its first line break that comes this long after its first token. */
  maxMs?: number;
}

type Sampling = 'temperature' | 'topK' | 'topP' | 'minP' | 'seed' | 'logitBias';
type Penalties = 'repetitionPenalty' | 'presencePenalty' | 'frequencyPenalty';
type Others = 'logprobs' | 'speculate' | 'scope' | 'shift' | 'signal';

export interface TextRequest extends Endings, Pick<ChatRequest, Sampling | Penalties | Others> {
  prompts: readonly TextPrompt[];
  /** How many choices each prompt has. Those of one prompt are numbered together. */
  n: number;
  /** With 0, the prompts are only computed, for later requests to reuse. */
  maxTokens?: number;
  /** Bans the tokens that end a reply. */
  neverEnds?: boolean;
}

export interface NumberedLogprob extends TokenLogprob {
  id: number;
}

/** Each is a `ChatEvent` too. `tokens` are those that were drawn since the last event that had any. */
export type TextEvent = { choice: number } & (
  | { type: 'text'; text: string; tokens: number[] }
  | { type: 'logprob'; logprob: NumberedLogprob & { top: NumberedLogprob[] } }
  | {
      type: 'finish';
      reason: 'stop' | 'length';
      stop?: string;
      tokens: number[];
      /** Whether `minIndent` or `maxMs` ended it. */
      isLimited: boolean;
      /** Whether some of a gap's text was left out. */
      isTrimmed: boolean;
    }
);
