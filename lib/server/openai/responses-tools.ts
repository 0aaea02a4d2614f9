// The tools of a Responses request. Templates know no namespaces, so the model sees those as part of a name.
import { z } from 'zod';
import { fields, hints, list, oneOf, optional } from '../fields.js';
import { toolList } from '../hosted-tools.js';
import { FUNCTION } from './common.js';
import { FREE_FORM_PARAMETERS } from './free-form.js';

export interface Callee {
  name: string;
  namespace?: string;
  isFreeForm?: boolean;
}

export const flatName = ({ name, namespace }: Callee) => (namespace ? `${namespace}__${name}` : name);

const FUNCTION_TOOL = fields({
  type: z.literal('function'),
  ...FUNCTION,
  ...hints('defer_loading', 'output_schema'),
});
const FREE_FORM_TOOL = fields({
  type: z.literal('custom'),
  name: FUNCTION.name,
  description: FUNCTION.description,
  format: optional(
    oneOf('type', [
      fields({ type: z.literal('text') }),
      fields({ type: z.literal('grammar'), syntax: z.string(), definition: z.string() }),
    ]),
  ),
  ...hints('defer_loading', 'allowed_callers'),
});
const TOOL = oneOf('type', [
  FUNCTION_TOOL,
  FREE_FORM_TOOL,
  fields({
    type: z.literal('namespace'),
    name: z.string().min(1),
    description: optional(z.string()),
    tools: list(oneOf('type', [FUNCTION_TOOL, FREE_FORM_TOOL])),
  }),
]);
type Entry = z.output<typeof TOOL>;

/** A namespace's name and description are written once for each of its tools. */
const MAX_REPEATED_CHARACTERS = 4_000_000;

function repeatedCharacters(entry: Entry): number {
  if (entry.type !== 'namespace') return 0;
  return entry.tools.length * (entry.name.length + (entry.description?.length ?? 0));
}

function flatten(entry: Entry) {
  const group = entry.type === 'namespace' ? entry : undefined;
  return (entry.type === 'namespace' ? entry.tools : [entry]).map((tool) => {
    const isFreeForm = tool.type === 'custom';
    const callee: Callee = { name: tool.name, namespace: group?.name, isFreeForm };
    // The grammar is all that tells the model what a patch looks like.
    const grammar =
      isFreeForm && tool.format?.type === 'grammar'
        ? `The input must follow this ${tool.format.syntax} grammar:\n${tool.format.definition}`
        : undefined;
    return {
      name: flatName(callee),
      description: [group?.description, tool.description, grammar].filter(Boolean).join('\n') || undefined,
      parameters: isFreeForm ? FREE_FORM_PARAMETERS : tool.parameters,
      callee,
    };
  });
}

export const TOOLS = toolList(TOOL)
  .refine(
    (entries) =>
      entries.reduce((sum, entry) => sum + repeatedCharacters(entry), 0) <= MAX_REPEATED_CHARACTERS,
    `expected at most ${MAX_REPEATED_CHARACTERS} characters in the namespaces' names and descriptions, counted once for each of their tools`,
  )
  .transform((entries) => entries.flatMap(flatten));

/** From the name that the model calls to the one that the client knows. */
export function callNamer(tools: z.output<typeof TOOLS> = []): (name: string) => Callee {
  return (name) => tools.find((tool) => tool.name === name)?.callee ?? { name };
}
