// Tools that OpenAI and Anthropic run themselves, or have built into their models. Clients offer some by default, so
// a request that only offers one is served without it.
import { z } from 'zod';
import { isObject } from '../checks.js';
import { list } from './fields.js';

const OPENAI =
  /^(web_search(_preview)?(_20\d\d_\d\d_\d\d)?|file_search|code_interpreter|image_generation|mcp|tool_search|programmatic_tool_calling|computer(_use(_preview)?)?|local_shell|shell|apply_patch)$/;
/** Nearly all end with the date of their version. */
const ANTHROPIC = /^([a-z][a-z\d_]{0,40}_20\d{6}|tool_search_tool_(regex|bm25)|mcp_toolset)$/;
/** The log names no more than this of a request's. */
const MAX_NAMED = 16;

function isHosted(tool: unknown): tool is { type: string; name?: unknown } {
  return (
    isObject(tool) && typeof tool.type === 'string' && (OPENAI.test(tool.type) || ANTHROPIC.test(tool.type))
  );
}

/** A list of tools, less the hosted ones. An error still counts those in its index. */
export function toolList<Tool extends z.ZodType>(tool: Tool) {
  return list(z.preprocess((given) => (isHosted(given) ? undefined : given), tool.optional())).transform(
    (tools) => tools.filter((kept) => kept !== undefined) as z.output<Tool>[],
  );
}

/** The hosted tools of a body that has been checked. */
export function hostedIn(body: unknown) {
  return isObject(body) && Array.isArray(body.tools) ? body.tools.filter(isHosted) : [];
}

/** For the log. */
export function hostedTypesIn(body: unknown): string[] | undefined {
  const types = [...new Set(hostedIn(body).map(({ type }) => type))];
  return types.length > 0 ? types.slice(0, MAX_NAMED) : undefined;
}
