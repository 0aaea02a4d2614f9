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
]).transform((entry) => {
  const group = entry.type === 'namespace' ? entry : undefined;
  return (entry.type === 'namespace' ? entry.tools : [entry]).map(({ name, description, parameters }) => {
    const callee: Callee = { name, namespace: group?.name };
    const both = [group?.description, description].filter(Boolean).join('\n');
    return { name: flatName(callee), description: both || undefined, parameters, callee };
  });
});

export const TOOLS = list(TOOL).transform((entries) => entries.flat());

/** From the name that the model calls to the one that the client knows. */
export function callNamer(tools: z.output<typeof TOOLS> = []): (name: string) => Callee {
  return (name) => tools.find((tool) => tool.name === name)?.callee ?? { name };
}
