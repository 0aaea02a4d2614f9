// The tools of a Responses request. Templates know no namespaces, so the model sees those as part of a name.
import { z } from 'zod';
import { fields, hints, list, oneOf, optional } from '../fields.js';
import { FUNCTION } from './common.js';

export interface Callee {
  name: string;
  namespace?: string;
}

export const flatName = ({ name, namespace }: Callee) => (namespace ? `${namespace}__${name}` : name);

const FUNCTION_TOOL = fields({
  type: z.literal('function'),
  ...FUNCTION,
  ...hints('defer_loading', 'output_schema'),
});
const TOOL = oneOf('type', [
  FUNCTION_TOOL,
  fields({
    type: z.literal('namespace'),
    name: z.string().min(1),
    description: optional(z.string()),
    tools: list(oneOf('type', [FUNCTION_TOOL])),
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
  return (entry.type === 'namespace' ? entry.tools : [entry]).map(({ name, description, parameters }) => {
    const callee: Callee = { name, namespace: group?.name };
    const both = [group?.description, description].filter(Boolean).join('\n');
    return { name: flatName(callee), description: both || undefined, parameters, callee };
  });
}

export const TOOLS = list(TOOL)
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
