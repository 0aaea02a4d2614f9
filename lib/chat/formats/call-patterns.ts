// What constrained sampling allows of calls: the syntax, and those slips of it that the parser reads.
import type { ParameterSyntax } from '../../schema/parameters.js';
import type { Tool } from '../types.js';
import { argumentsPattern, optional, type Pattern, SPACE } from './format.js';
import { SchemaTypes } from './schema-types.js';
import {
  type CallSyntax,
  ID,
  isSpace,
  isTag,
  type ObjectCall,
  piecesOf,
  stringEndsOf,
  type TaggedCall,
  unclosedEndsOf,
} from './syntax.js';

const GAPS = ['', '\n', '\n\n'];

/** Whitespace may be as the template has it, or any short run. */
export function literal(text: string): Pattern {
  return piecesOf(text).map((piece) =>
    piece === ID ? { id: true } : isSpace(piece) ? { oneOf: [piece, SPACE] } : piece,
  );
}

const PYTHON: ParameterSyntax = {
  beforeKey: '',
  afterKey: { ofString: '=', ofOther: '=' },
  afterValue: [''],
  between: [', ', ','],
  ends: [')'],
  unclosedEnds: [],
  takesBareString: () => false,
};

function taggedSyntax(call: TaggedCall, tail: string, tool: Tool): ParameterSyntax {
  const schema = new SchemaTypes(argumentsPattern(tool).json);
  const { afterValue, afterKey, beforeKey } = call;
  const tag = afterValue.trim();
  const pieces = piecesOf(tail).filter((piece) => !isSpace(piece));
  return {
    beforeKey,
    afterKey,
    afterValue: [tag, `${tag}\n`, ...GAPS.map((gap) => afterValue + gap)],
    between: [''],
    // A model may write only one of the tail's tags.
    ends: [tail.trim(), pieces.join(''), ...pieces.filter(isTag)],
    unclosedEnds: unclosedEndsOf(tail),
    stringEnds: [...stringEndsOf(call, tail).keys()],
    takesBareString(key) {
      const types =
        key === undefined || afterKey.ofString !== afterKey.ofOther ? [] : schema.ofParameter(key);
      return types.length === 0 || types.includes('string');
    },
  };
}

function objectPattern({ nameKey, argumentsKey, idKey }: ObjectCall, tool: Tool): Pattern {
  const blanks = { blanks: true } as const;
  const member = (key: string, value: Pattern): Pattern => [blanks, JSON.stringify(key), ':', SPACE, value];
  const given = argumentsPattern(tool);
  const [name, values] = [member(nameKey, JSON.stringify(tool.name)), member(argumentsKey, given)];
  const id = idKey === undefined ? undefined : member(idKey, literal(`"${ID}"`));
  const needsNone =
    Object.keys(tool.parameters?.properties ?? {}).length === 0 &&
    !tool.parameters?.required &&
    !tool.parameters?.$ref;
  return [
    '{',
    id ? optional([id, ',']) : '',
    { oneOf: [[name, ',', values], [values, ',', name], ...(needsNone ? [name] : [])] },
    id ? optional([',', id]) : '',
    blanks,
    '}',
  ];
}

function callPattern({ call, tail }: CallSyntax, tool: Tool): Pattern {
  if (call.shape === 'object') return objectPattern(call, tool);
  const given = argumentsPattern(tool);
  const head = [tool.name, literal(call.afterName)];
  if (call.shape === 'tagged') return [head, SPACE, { ...given, parameters: taggedSyntax(call, tail, tool) }];
  return call.shape === 'python'
    ? [head, '(', { ...given, parameters: PYTHON }]
    : [head, SPACE, { ...given, quote: call.quote }];
}

/** All that follows `open`. Once the arguments are whole, the reply may end. */
export function callsPattern(syntax: CallSyntax, tools: readonly Tool[], parallel: boolean): Pattern {
  const pieces = (text: string) => piecesOf(text).filter((piece) => !isSpace(piece));
  const closing = (text: string) =>
    pieces(text).map((piece): Pattern => ({ oneOf: [[SPACE, literal(piece)], { end: true }] }));
  // Tagged arguments end with the tail.
  const tail = syntax.call.shape === 'tagged' ? '' : closing(syntax.tail);
  const call = [{ rule: { oneOf: tools.map((tool) => callPattern(syntax, tool)) } }, tail];
  const calls =
    parallel && syntax.again !== undefined
      ? { repeated: call, between: [SPACE, literal(syntax.again)] }
      : call;
  return [calls, closing(syntax.close)];
}
