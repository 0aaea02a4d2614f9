// The public types of `pagewise/chat`.
import type { Reuse } from '../index.js';
import type { DraftCounts, GenerateOptions } from '../model/index.js';

export type JsonSchema = Readonly<Record<string, unknown>>;

export interface ToolCall {
  id: string;
  name: string;
  /** A JSON object, as text. It is incomplete if the reply was cut short. */
  arguments: string;
}

export interface TextMessage {
  role: 'system' | 'developer' | 'user';
  content: string;
  name?: string;
}

export interface AssistantMessage {
  role: 'assistant';
  content: string;
  name?: string;
  reasoning?: string;
  toolCalls?: readonly ToolCall[];
}

export interface ToolMessage {
  role: 'tool';
  content: string;
  toolCallId?: string;
  /** Default: that of the call. */
  name?: string;
}

export type Message = TextMessage | AssistantMessage | ToolMessage;

export interface Tool {
  name: string;
  description?: string;
  parameters?: JsonSchema;
}

export type ToolChoice = 'auto' | 'none' | 'required' | { name: string };

export interface ChatRequest
  extends Omit<GenerateOptions, 'stopTokens' | 'checkpoints' | 'grammar' | 'logprobs' | 'prediction'> {
  messages: readonly Message[];
  tools?: readonly Tool[];
  /** Default `'auto'`. `'required'` and a name constrain sampling. */
  toolChoice?: ToolChoice;
  /** If false, the reply ends with its first call. Default true. */
  parallelToolCalls?: boolean;
  /** Constrains the reply's text to JSON that fits. `{ type: 'object' }` allows any object. */
  schema?: JsonSchema;
  /** Whether to reason first, where the template has a switch for it. Default: the template's. */
  thinking?: boolean;
  /** Such as `'low'`, for templates that take one. */
  reasoningEffort?: string;
  /** More variables for the template. */
  templateVariables?: Readonly<Record<string, unknown>>;
  /** The start of the reply's text, which the model continues. It is not repeated in the events. */
  prefill?: string;
  /** Strings that end the reply's text, and are left out of it. */
  stop?: readonly string[];
  /** How many replies to draw, from 1 to 128. They share the prompt's pages. Default 1. */
  n?: number;
  /** Reports each token's log-probability, and this many of the likeliest tokens, from 0 to 20. */
  logprobs?: number;
  /** A text that the reply will probably resemble, such as the file that it rewrites. It changes only the time. */
  prediction?: string;
}

export interface TokenLogprob {
  /** U+FFFD stands for part of a character. */
  text: string;
  bytes: number[];
  logprob: number;
}

export interface SampledLogprob extends TokenLogprob {
  top: TokenLogprob[];
}

export type ChatFinishReason = 'stop' | 'length' | 'toolCalls';

/** `choice` counts from 0 to `n − 1`, and `index` counts one choice's calls. No `text` is empty. */
export type ChatEvent = { choice: number } & (
  | { type: 'text' | 'reasoning'; text: string }
  | { type: 'toolCall'; index: number; id: string; name: string }
  | { type: 'toolArguments'; index: number; text: string }
  /** One for each token, before the events that the token causes. */
  | { type: 'logprob'; logprob: SampledLogprob }
  /** A choice's last event. `stop` is the stop string that ended it, if one did. */
  | { type: 'finish'; reason: ChatFinishReason; stop?: string }
);

/** Tokens that an earlier request should have left in the cache, and that were computed again. */
export interface Miss {
  /** The index of the message in which reuse ended. */
  message: number;
  role: Message['role'];
  lostTokens: number;
  reason: Reuse['reason'];
  /** A sentence for a log. It quotes none of the prompt. */
  description: string;
}

export interface Usage extends DraftCounts {
  promptTokens: number;
  /** Those of the prompt that were not computed. */
  cachedTokens: number;
  /** Of all choices, with their reasoning. */
  completionTokens: number;
  reasoningTokens: number;
}

/** Read it to its end, leave the loop or abort the request's signal: each frees the request. */
export interface ChatStream extends AsyncIterable<ChatEvent> {
  /** So far. `promptTokens` is there at once, and `cachedTokens` by the first event. */
  readonly usage: Usage;
  /** What the cache had of the prompt. It is there by the first event, as is `miss`. */
  readonly reuse: Reuse | undefined;
  readonly miss: Miss | undefined;
  /** How many of the prompt's tokens are in the cache so far, reused or computed. */
  readonly prefilled: number;
  /** Reads the whole stream, in place of iterating. */
  collect(): Promise<Completion>;
}

export interface Choice {
  /** Can join the next request's messages as it is. */
  message: AssistantMessage;
  finishReason: ChatFinishReason;
  stop?: string;
  logprobs?: SampledLogprob[];
}

export interface Completion {
  choices: Choice[];
  usage: Usage;
  reuse: Reuse | undefined;
  miss: Miss | undefined;
}

export interface ChatOptions {
  /** A Jinja template to use in place of the model's. */
  template?: string;
  /** Bounds what is remembered of earlier texts' tokens. Default 64 MiB. */
  memoryBytes?: number;
  /** How long a request's template may take to render, and its schema to compile. Default 30 s. */
  deadlineMs?: number;
}
