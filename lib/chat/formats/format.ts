// What a family of templates adds to plain chat: how its models write reasoning and tool calls.
import type { SchemaUse } from '../../schema/compiler.js';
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

/**
 * A pattern for the text that constrained sampling allows. A string matches itself, and an array its items in
 * order.
 */
export type Pattern =
  | string
  | readonly Pattern[]
  | { oneOf: readonly Pattern[] }
  /** Once or more. */
  | { repeated: Pattern; between: Pattern }
  | SchemaUse
  /** Any text, up to and including the first occurrence of this. */
  | { through: string };

export const optional = (pattern: Pattern): Pattern => ({ oneOf: [pattern, ''] });

/** What a constrained reply may hold after its reasoning. */
export interface AllowedReply {
  /** The reply calls one of these, or else matches `answer`. */
  tools: readonly Tool[];
  answer: Pattern | undefined;
  parallel: boolean;
}

export interface Format {
  /** Undefined if the template's way to call tools is not known. */
  name: string | undefined;
  /** What the parser looks for. Other control tokens are left out of a reply. */
  markers: readonly string[];
  /** Markers that need no escaping in a message, since they cannot start a turn. */
  allowedInMessages: readonly string[];
  /** Tokens that end a reply, even if the model's file does not say so. */
  stops: readonly string[];
  /** The marker that the template writes after a past reply, if that is not one of the stop tokens. */
  closer?: string;
  /** The marker that starts every call, if one does. */
  callOpener?: string;
  /** Whether the template writes only one call in a message. */
  singleCall: boolean;
  /** Adjusts a tool's definition where the template would fail on it. */
  declare?(tool: Tool): Tool;
  /**
   * The start of the reply that the template has already written at the end of `prompt`, such as `<think>` or
   * an empty reasoning block. The parser reads this first.
   */
  replyPrefix(prompt: string): string;
  /** The text to add after `replyPrefix` to end any reasoning, so that what follows is the answer. */
  skipReasoning(replyPrefix: string): string;
  /** With no `tools`, a call is only text. If `answersInJson`, so is any marker within an answer. */
  parse(input: Reader, output: Output, tools: readonly Tool[], answersInJson: boolean): Parsing;
  pattern(allowed: AllowedReply, prompt: string): Pattern;
}

export function argumentsOf({ parameters }: Tool): JsonSchema {
  return { type: 'object', ...(parameters ?? { properties: {} }) };
}

/** A tool's schema only guides the model, so what cannot be enforced of it is left out. */
export function argumentsPattern(tool: Tool): SchemaUse & { json: JsonSchema } {
  return { json: argumentsOf(tool), path: `tools.${tool.name}.parameters`, isGuidance: true };
}
