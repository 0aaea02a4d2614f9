// Renders Jinja as Python does. @huggingface/jinja parses it, but its own interpreter differs on a third of the
// published chat templates, and minijinja-js sorts every object's keys.
import { FUNCTIONS } from './builtins.js';
import { applyFilter, call, evaluate, Scope } from './expressions.js';
import { type Identifier, type Node, type Parameter, parseJinja } from './syntax.js';
import { type Callable, isTrue, itemsOf, Namespace, toText, toValue, type Value } from './values.js';

const CONSTANTS = { true: true, false: false, none: null, True: true, False: false, None: null };

function assign(target: Node, value: Value, scope: Scope): void {
  if (target.type === 'Identifier') {
    scope.own.set(target.value, value);
  } else if (target.type === 'TupleLiteral') {
    const items = itemsOf(value);
    for (const [at, part] of target.value.entries()) assign(part, items[at], scope);
  } else {
    const self = target.type === 'MemberExpression' && evaluate(target.object, scope);
    if (!self || !(self instanceof Namespace)) throw new TypeError('only a namespace has attributes to set');
    self.fields.set((target.property as Identifier).value, value);
  }
}

function macro(parameters: readonly Parameter[], body: readonly Node[], outer: Scope): Callable {
  return (values, keywords) => {
    const scope = new Scope(outer);
    for (const [name, value] of keywords) scope.own.set(name, value);
    for (const [at, parameter] of parameters.entries()) {
      const [name, fallback] =
        parameter.type === 'Identifier' ? [parameter.value] : [parameter.key.value, parameter.value];
      if (!keywords.has(name))
        scope.own.set(name, at < values.length ? values[at] : evaluate(fallback, scope));
    }
    return textOf(body, scope);
  };
}

function loopAt(items: readonly Value[], at: number): Namespace {
  const { length } = items;
  const counts = { index: at + 1, index0: at, revindex: length - at, revindex0: length - at - 1, length };
  const others = {
    first: at === 0,
    last: at === length - 1,
    previtem: items[at - 1],
    nextitem: items[at + 1],
  };
  return new Namespace(Object.entries({ ...counts, ...others }));
}

function runLoop(
  { loopvar, iterable, body, defaultBlock }: Node & { type: 'For' },
  outer: Scope,
  out: string[],
): void {
  const scopeOf = (item: Value) => {
    const scope = new Scope(outer);
    assign(loopvar, item, scope);
    return scope;
  };
  const items =
    iterable.type === 'SelectExpression'
      ? itemsOf(evaluate(iterable.lhs, outer)).filter((item) =>
          isTrue(evaluate(iterable.test, scopeOf(item))),
        )
      : [...itemsOf(evaluate(iterable, outer))];
  if (items.length === 0) run(defaultBlock, new Scope(outer), out);
  for (const [at, item] of items.entries()) {
    const scope = scopeOf(item);
    scope.own.set('loop', loopAt(items, at));
    if (run(body, scope, out) === 'Break') return;
  }
}

function run(nodes: readonly Node[], scope: Scope, out: string[]): 'Break' | 'Continue' | undefined {
  for (const node of nodes) {
    if (node.type === 'Break' || node.type === 'Continue') return node.type;
    if (node.type === 'If') {
      const jump = run(isTrue(evaluate(node.test, scope)) ? node.body : node.alternate, scope, out);
      if (jump) return jump;
    } else if (node.type === 'For') runLoop(node, scope, out);
    else if (node.type === 'Set')
      assign(node.assignee, node.value ? evaluate(node.value, scope) : textOf(node.body, scope), scope);
    else if (node.type === 'Macro') scope.own.set(node.name.value, macro(node.args, node.body, scope));
    else if (node.type === 'CallStatement')
      out.push(toText(call(node.call, scope, macro(node.callerArgs ?? [], node.body, scope))));
    else if (node.type === 'FilterStatement')
      out.push(toText(applyFilter(node.filter, textOf(node.body, scope), scope)));
    else if (node.type !== 'Comment') out.push(toText(evaluate(node, scope)));
  }
  return undefined;
}

function textOf(nodes: readonly Node[], scope: Scope): string {
  const out: string[] = [];
  run(nodes, scope, out);
  return out.join('');
}

export type Render = (variables: Readonly<Record<string, unknown>>) => string;

/** Throws `SyntaxError`. The variables are JSON. */
export function parseTemplate(source: string): Render {
  const nodes = parseJinja(source);
  return (variables) => {
    const scope = new Scope();
    for (const [name, value] of Object.entries({ ...FUNCTIONS, ...variables, ...CONSTANTS }))
      scope.own.set(name, toValue(value));
    return textOf(nodes, scope);
  };
}
