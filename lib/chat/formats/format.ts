// What a family of templates adds to plain chat: how its models write reasoning and tool calls.
import type { Parsing, Reader } from '../reader.js';
import type { JsonSchema, Tool } from '../types.js';

/** Where a parser puts what it finds. */
export interface Output {
  text(text: string): void;
  reasoning(text: string): void;
  call(name: string): void;
  /** The next piece of the latest call's JSON. */
  arguments(text: string): void;
  /** The latest call is whole. */
  called(): void;
}

/** The text that constrained sampling allows. A string stands for itself, and an array for its items in order. */
export type Shape =
  | string
  | readonly Shape[]
  | { oneOf: readonly Shape[] }
  | { repeated: Shape }
  /** With `quote`, keys are bare and strings lie between two of it. */
  | { json: JsonSchema; isAnswer?: boolean; quote?: string }
  | { ebnf: string }
  /** Any text, up to and including the first occurrence of this. */
  | { through: string };

export const optional = (shape: Shape): Shape => ({ oneOf: [shape, ''] });

/** What a constrained reply may hold after its reasoning. */
export interface Demand {
  /** One of these, or else `answer`. */
  tools: readonly Tool[];
  answer: Shape | undefined;
  parallel: boolean;
}

export interface Format {
  /** Undefined if the template's way to call tools is not known. */
  name: string | undefined;
  /** What the parser looks for. Other control tokens are left out of a reply. */
  markers: readonly string[];
  /** Those of the markers that a message may hold, since they start no turn. */
  harmless: readonly string[];
  /** Tokens that end a reply, even if the model's file does not say so. */
  stops: readonly string[];
  /** What closes a reply in later prompts, if it is no token that ends one. */
  closer?: string;
  /** The marker that starts every call, if one does. */
  callOpener?: string;
  /** Whether the template writes only one call in a message. */
  singleCall: boolean;
  /** Mends a tool that the template could not write. */
  declare?(tool: Tool): Tool;
  /** What `prompt` has already written of the reply: the start of its reasoning, or an empty one. The parser reads this first. */
  lead(prompt: string): string;
  /** What takes a reply from `lead` to its text, past any reasoning. */
  toText(lead: string): string;
  /** With no `tools`, a call is only text. */
  parse(input: Reader, output: Output, tools: readonly Tool[]): Parsing;
  shape(demand: Demand, prompt: string): Shape;
}

export function argumentsOf({ parameters }: Tool): JsonSchema {
  return { type: 'object', ...(parameters ?? { properties: {} }) };
}
