// What a family of templates adds to plain chat: how its models write reasoning and tool calls.
import type { SchemaUse } from '../../schema/compiler.js';
import type { Parsing, Reader } from '../reader.js';
import type { JsonSchema, Tool } from '../types.js';
import type { CallSyntax, Tags } from './syntax.js';

/** A format as plain data, which can cross threads. */
export interface Description {
  /** Undefined if the template writes calls in a way that cannot be read. */
  name: string | undefined;
  refusedBecause?: string;
  thought?: Tags;
  calls?: CallSyntax;
  /** Whether the template writes past calls itself. */
  writesCalls: boolean;
  stops: string[];
  /** The markers of calls that are single tokens. */
  tokens: string[];
}

/** Where a parser puts what it finds. */
export interface Output {
  text(text: string): void;
  reasoning(text: string): void;
  call(name: string): void;
  /** The next piece of the latest call's JSON. */
  arguments(text: string): void;
  /** The latest call's JSON is whole. */
  argumentsEnded(): void;
  /** The latest call has ended, with its closing tags. */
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
  | { through: string }
  /** Any text, in which each marker is followed by its pattern. It goes on to the reply's end, or through `until`. */
  | { free: ReadonlyMap<string, Pattern>; until?: string }
  /** Compiled once, however often this object is used. */
  | { rule: Pattern }
  /** A call's id. */
  | { id: true }
  /** Room for indentation. */
  | { blanks: true }
  /** The end of the reply. Not within a `rule`. */
  | { end: true };

/** Bounded, or a small model could write whitespace for ever. */
export const SPACE: Pattern = { rule: Array(3).fill({ oneOf: [' ', '\n', ''] }) };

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
  /** Tokens that end a reply, even if the model's file does not say so. */
  stops: readonly string[];
  /** The marker that the template writes after a past reply, if that is not one of the stop tokens. */
  closer?: string;
  /** The marker that starts every call, if one does. */
  callOpener?: string;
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
  /** Any reply, in which a call that has opened must fit one of the tools. */
  freePattern(allowed: Omit<AllowedReply, 'answer'>, prompt: string): Pattern;
}

export function argumentsOf({ parameters }: Tool): JsonSchema {
  return { type: 'object', ...(parameters ?? { properties: {} }) };
}

/** A tool's schema only guides the model, so what cannot be enforced of it is left out. */
export function argumentsPattern(tool: Tool): SchemaUse & { json: JsonSchema } {
  return { json: argumentsOf(tool), path: `tools.${tool.name}.parameters`, isGuidance: true };
}
