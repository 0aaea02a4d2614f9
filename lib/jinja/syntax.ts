// A template's syntax tree, as @huggingface/jinja parses it.
import { parse, tokenize } from '@huggingface/jinja';

export type Identifier = { type: 'Identifier'; value: string };
export type Call = { type: 'CallExpression'; callee: Node; args: Node[] };
type Keyword = { type: 'KeywordArgumentExpression'; key: Identifier; value: Node };
export type Parameter = Identifier | Keyword;

export type Node =
  | Identifier
  | Call
  | Keyword
  | { type: 'Break' | 'Continue' | 'Comment' }
  | { type: 'If'; test: Node; body: Node[]; alternate: Node[] }
  | { type: 'For'; loopvar: Node; iterable: Node; body: Node[]; defaultBlock: Node[] }
  | { type: 'Set'; assignee: Node; value: Node | null; body: Node[] }
  | { type: 'Macro'; name: Identifier; args: Parameter[]; body: Node[] }
  | { type: 'CallStatement'; call: Call; callerArgs: Parameter[] | null; body: Node[] }
  | { type: 'FilterStatement'; filter: Identifier | Call; body: Node[] }
  | { type: 'IntegerLiteral' | 'FloatLiteral' | 'StringLiteral'; value: number | string }
  | { type: 'ArrayLiteral' | 'TupleLiteral'; value: Node[] }
  | { type: 'ObjectLiteral'; value: Map<Node, Node> }
  | { type: 'MemberExpression'; object: Node; property: Node; computed: boolean }
  | { type: 'SliceExpression'; start?: Node; stop?: Node; step?: Node }
  | { type: 'BinaryExpression'; operator: { value: string }; left: Node; right: Node }
  | { type: 'UnaryExpression'; operator: { value: string }; argument: Node }
  | { type: 'FilterExpression'; operand: Node; filter: Identifier | Call }
  | { type: 'TestExpression'; operand: Node; negate: boolean; test: Identifier }
  | { type: 'SelectExpression'; lhs: Node; test: Node }
  | { type: 'Ternary'; condition: Node; trueExpr: Node; falseExpr: Node }
  | { type: 'SpreadExpression' | 'KeywordSpreadExpression'; argument: Node };

export function parseJinja(source: string): Node[] {
  // The tokenizer would delete transformers' `generation` tags, and so trim the wrong whitespace.
  const plain = source.replace(/(?<=\{%-?\s*)(end)?generation(?=\s*-?%\})/g, (_, end) =>
    end ? 'endif' : 'if true',
  );
  // As transformers sets up its environment.
  const tokens: { type: string; value: string }[] = tokenize(plain, {
    lstrip_blocks: true,
    trim_blocks: true,
  });
  // The parser takes no argument after a test. `is sameas true` means `is true`, and so for `false` and `none`.
  const isSpare = ({ type, value }: (typeof tokens)[number], at: number) =>
    type === 'Identifier' &&
    value === 'sameas' &&
    ['true', 'false', 'none'].includes(tokens[at + 1]?.value ?? '');
  return parse(tokens.filter((token, at) => !isSpare(token, at))).body as Node[];
}
