import { filter, test } from './builtins.js';
import { memberOf, sliceOf } from './members.js';
import type { Call, Identifier, Node } from './syntax.js';
import {
  compare,
  contains,
  equals,
  isTrue,
  itemsOf,
  toNumber,
  toText,
  typeName,
  type Value,
} from './values.js';

export class Scope {
  readonly own = new Map<string, Value>();
  readonly #outer: Scope | undefined;

  constructor(outer?: Scope) {
    this.#outer = outer;
  }

  get(name: string): Value {
    const value = this.own.get(name);
    return value !== undefined || this.own.has(name) ? value : this.#outer?.get(name);
  }
}

function add(a: Value, b: Value): Value {
  // Python would refuse an undefined value, such as the description that a tool lacks.
  const isText = (value: Value) => typeof value === 'string' || value === undefined;
  if (isText(a) && isText(b)) return toText(a) + toText(b);
  if (Array.isArray(a) && Array.isArray(b)) return [...a, ...b];
  if (typeof a === 'string' || typeof b === 'string')
    throw new TypeError(`${typeName(b)} cannot be added to ${typeName(a)}`);
  return toNumber(a) + toNumber(b);
}

const numeric = (combine: (a: number, b: number) => number) => (a: Value, b: Value) =>
  combine(toNumber(a), toNumber(b));

const OPERATORS: Partial<Record<string, (a: Value, b: Value) => Value>> = {
  '+': add,
  '~': (a, b) => toText(a) + toText(b),
  '-': numeric((a, b) => a - b),
  '*': (a, b) => (typeof a === 'string' ? a.repeat(Math.max(0, toNumber(b))) : toNumber(a) * toNumber(b)),
  '/': numeric((a, b) => a / b),
  '//': numeric((a, b) => Math.floor(a / b)),
  '%': numeric((a, b) => a - b * Math.floor(a / b)),
  '**': numeric((a, b) => a ** b),
  '==': equals,
  '!=': (a, b) => !equals(a, b),
  '<': (a, b) => compare(a, b) < 0,
  '>': (a, b) => compare(a, b) > 0,
  '<=': (a, b) => compare(a, b) <= 0,
  '>=': (a, b) => compare(a, b) >= 0,
  in: (a, b) => contains(b, a),
  'not in': (a, b) => !contains(b, a),
};

function argumentsOf(nodes: readonly Node[], scope: Scope): [Value[], Map<string, Value>] {
  const [values, keywords] = [[] as Value[], new Map<string, Value>()];
  for (const node of nodes) {
    if (node.type === 'KeywordArgumentExpression') {
      keywords.set(node.key.value, evaluate(node.value, scope));
    } else if (node.type === 'SpreadExpression') {
      values.push(...itemsOf(evaluate(node.argument, scope)));
    } else if (node.type === 'KeywordSpreadExpression') {
      const dict = evaluate(node.argument, scope);
      for (const key of itemsOf(dict)) keywords.set(toText(key), memberOf(dict, key, false));
    } else {
      values.push(evaluate(node, scope));
    }
  }
  return [values, keywords];
}

/** `caller` is the body of a `call` block. */
export function call({ callee, args }: Call, scope: Scope, caller?: Value): Value {
  const target = evaluate(callee, scope);
  const named = callee.type === 'MemberExpression' ? callee.property : callee;
  if (typeof target !== 'function')
    throw new TypeError(`${named.type === 'Identifier' ? named.value : typeName(target)} cannot be called`);
  const [values, keywords] = argumentsOf(args, scope);
  return target(values, caller ? keywords.set('caller', caller) : keywords);
}

export function applyFilter(node: Identifier | Call, value: Value, scope: Scope): Value {
  const [name, args] = node.type === 'Identifier' ? [node, []] : [node.callee as Identifier, node.args];
  return filter(name.value, value, ...argumentsOf(args, scope));
}

export function evaluate(node: Node | undefined, scope: Scope): Value {
  switch (node?.type) {
    case undefined:
      return undefined;
    case 'Identifier':
      return scope.get(node.value);
    case 'IntegerLiteral':
    case 'FloatLiteral':
    case 'StringLiteral':
      return node.value;
    case 'ArrayLiteral':
    case 'TupleLiteral':
      return node.value.map((item) => evaluate(item, scope));
    case 'ObjectLiteral':
      return new Map(Array.from(node.value, ([key, item]) => [evaluate(key, scope), evaluate(item, scope)]));
    case 'MemberExpression': {
      const [self, { property }] = [evaluate(node.object, scope), node];
      if (property.type === 'SliceExpression')
        return sliceOf(
          self,
          evaluate(property.start, scope),
          evaluate(property.stop, scope),
          evaluate(property.step, scope),
        );
      const isAttribute = !node.computed && property.type === 'Identifier';
      return memberOf(self, isAttribute ? property.value : evaluate(property, scope), isAttribute);
    }
    case 'CallExpression':
      return call(node, scope);
    case 'BinaryExpression': {
      const [left, operator] = [evaluate(node.left, scope), node.operator.value];
      if (operator === 'and' || operator === 'or')
        return isTrue(left) === (operator === 'or') ? left : evaluate(node.right, scope);
      return OPERATORS[operator]?.(left, evaluate(node.right, scope));
    }
    case 'UnaryExpression': {
      const [value, operator] = [evaluate(node.argument, scope), node.operator.value];
      return operator === 'not' ? !isTrue(value) : operator === '-' ? -toNumber(value) : toNumber(value);
    }
    case 'FilterExpression':
      return applyFilter(node.filter, evaluate(node.operand, scope), scope);
    case 'TestExpression':
      return test(node.test.value, evaluate(node.operand, scope)) !== node.negate;
    case 'SelectExpression':
      return isTrue(evaluate(node.test, scope)) ? evaluate(node.lhs, scope) : undefined;
    case 'Ternary':
      return evaluate(isTrue(evaluate(node.condition, scope)) ? node.trueExpr : node.falseExpr, scope);
    default:
      throw new SyntaxError(`a ${node?.type} is no expression`);
  }
}
