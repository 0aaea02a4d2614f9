// @huggingface/jinja, patched to print none as Python's Jinja does. Unpatched, it fails on `none | string` and
// prints nothing for `{{ none }}`. Templates do both as soon as a tool's schema or arguments hold a null.
import { Template } from '@huggingface/jinja';

type Node = Record<string, unknown>;

const [TERNARY] = new Template("{{ 'None' if value is none else value }}").parsed.body as unknown as [Node];

function orNone(value: unknown): Node {
  return { ...TERNARY, condition: { ...(TERNARY.condition as Node), operand: value }, falseExpr: value };
}

function patch(node: Node): void {
  for (const [key, child] of Object.entries(node)) {
    if (typeof child !== 'object' || child === null) continue;
    patch(child as Node);
    if (Array.isArray(child) && (key === 'body' || key === 'alternate'))
      node[key] = child.map((statement: Node) =>
        statement.type === 'Identifier' ? orNone(statement) : statement,
      );
  }
  if (node.type === 'FilterExpression' && (node.filter as Node).value === 'string')
    node.operand = orNone(node.operand);
}

export function parseTemplate(source: string): Template {
  const template = new Template(source);
  patch(template.parsed as unknown as Node);
  return template;
}
