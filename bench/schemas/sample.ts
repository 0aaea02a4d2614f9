import { createHash } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';

/** Paths within `folder`. Its sets take turns until each runs out, and each is in an order that the seed decides. */
export function sampleOf(folder: string, count: number, seed: number): string[] {
  const sets = readdirSync(folder, { withFileTypes: true }).filter((entry) => entry.isDirectory());
  const turns = sets.flatMap(({ name }) =>
    readdirSync(join(folder, name))
      .filter((file) => file.endsWith('.json'))
      .map((file) => ({
        file,
        rank: createHash('sha256').update(`${seed} ${file}`).digest().readUIntBE(0, 6),
      }))
      .sort((a, b) => a.rank - b.rank)
      .map(({ file }, turn) => ({ path: join(name, file), turn })),
  );
  return turns
    .sort((a, b) => a.turn - b.turn || (a.path < b.path ? -1 : 1))
    .slice(0, count)
    .map(({ path }) => path);
}
