import type { Builder } from './builder.js';

/**
 * Any text up to the first of some markers, and on from there to that marker's state in `exits`. With `anywhere`, the
 * text may also stop before any marker, and go on to that state.
 */
export function addFreeText(
  builder: Builder,
  from: number,
  exits: ReadonlyMap<string, number>,
  anywhere?: number,
): void {
  // Aho and Corasick's automaton: a node is the longest start of a marker with which the text ends.
  interface Node {
    children: Map<number, Node>;
    state: number;
    exit?: number;
  }
  const newNode = (): Node => ({ children: new Map(), state: builder.state() });
  const root = newNode();
  for (const [marker, exit] of exits) {
    let node = root;
    for (const byte of Buffer.from(marker)) {
      builder.budget.spend(256);
      const child = node.children.get(byte) ?? newNode();
      node.children.set(byte, child);
      node = child;
    }
    node.exit = exit;
  }
  builder.skip(from, root.state);

  const rows = new Map<Node, Node[]>();
  const queue: [node: Node, suffix: Node | undefined][] = [[root, undefined]];
  for (const [node, suffix] of queue) {
    const fallback = (suffix && rows.get(suffix)) ?? Array<Node>(256).fill(root);
    const row = fallback.map((other, byte) => node.children.get(byte) ?? other);
    rows.set(node, row);
    node.exit ??= suffix?.exit;
    if (node.exit !== undefined) {
      builder.skip(node.state, node.exit);
      continue;
    }
    if (anywhere !== undefined) builder.skip(node.state, anywhere);
    for (const [byte, child] of node.children) queue.push([child, fallback[byte]]);
    let first = 0;
    for (const [byte, next] of row.entries()) {
      if (row[byte + 1] === next) continue;
      builder.bytes(node.state, first, byte, next.state);
      first = byte + 1;
    }
  }
}
