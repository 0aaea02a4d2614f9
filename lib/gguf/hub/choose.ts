// Picks one model out of a repository's listing.
import { posix } from 'node:path';
import { show } from '../../checks.js';
import type { HubFile } from './client.js';
import type { ModelName } from './name.js';

/** With no tag, the first of these that the repository has. */
const PREFERRED = ['Q4_K_M', 'Q8_0', 'Q4_0'];
/**
 * Projectors, importance matrices and draft models are GGUF files too. A drafter is known by its folder or by
 * the start of its name: a name that only ends in `-MTP` may be a whole model's, with its drafter inside.
 */
const SIDECAR = /(mmproj|imatrix)[^/]*$|(^|\/)(mtp|dflash|dspark|eagle3)(\/|[-_][^/]*$)/i;
const GGUF = /^(.+?)(?:-(\d{5})-of-(\d{5}))?\.gguf$/;

export interface Choice {
  /** The path, without the part's number and the extension. */
  stem: string;
  /** The parts of a split file, in order. */
  files: HubFile[];
  /** The tag that leads to it. */
  tag: string | undefined;
}

interface Candidate extends Omit<Choice, 'tag'> {
  parts: number;
}

function candidatesIn(files: readonly HubFile[]): Candidate[] {
  const found = new Map<string, Candidate>();
  for (const file of files.toSorted((a, b) => (a.path < b.path ? -1 : 1))) {
    const [, stem, , parts = '1'] = GGUF.exec(file.path) ?? [];
    if (stem === undefined || SIDECAR.test(stem)) continue;
    const key = `${parts} ${stem}`;
    found.set(key, { stem, parts: Number(parts), files: [...(found.get(key)?.files ?? []), file] });
  }
  // Some repositories have one model both whole and split.
  return [...found.values()].filter(({ stem, parts }) => parts === 1 || !found.has(`1 ${stem}`));
}

/** The candidates whose names have the tag as a whole word: Q4_K must not match Q4_K_M, nor F16 match BF16. */
function matching(candidates: readonly Candidate[], tag: string): Candidate[] {
  const text = tag.replace(/\.gguf$/, '').replaceAll('.', '\\.');
  // Strictest pattern first. Unsloth's UD-Q4_K_M is a different quantisation, so a plain Q4_K_M is preferred to
  // it.
  for (const pattern of [`(^|/)${text}$`, `(^|[-._/])(?<!UD-)${text}($|[-./])`, `[-._/]${text}($|[-./])`]) {
    const found = candidates.filter(({ stem }) => new RegExp(pattern, 'i').test(stem));
    if (found.length > 0) return found;
  }
  return [];
}

const list = (candidates: readonly Candidate[]) =>
  candidates.map(({ stem }) => show(posix.basename(stem))).join(', ');

/** Nothing if the repository has no GGUF model. */
export function chooseGguf({ repo, tag: given }: ModelName, files: readonly HubFile[]): Choice | undefined {
  const all = candidatesIn(files);
  if (all.length === 0) return undefined;
  const tag = given ?? PREFERRED.find((preferred) => matching(all, preferred).length > 0);
  const found = tag === undefined ? all : matching(all, tag);
  const [only, second] = found;
  if (!only) throw new RangeError(`${repo} has no ${tag} file; it has ${list(all)}`);
  if (second)
    throw new RangeError(`${repo} has several files that fit; put one after a colon: ${list(found)}`);
  if (only.files.length !== only.parts) {
    throw new RangeError(`${repo} has ${only.files.length} of the ${only.parts} parts of ${list([only])}`);
  }
  return { stem: only.stem, files: only.files, tag };
}

/** The files of a transformers checkpoint. Mistral's `consolidated` and an adapter's are other layouts. */
export function chooseWeights(files: readonly HubFile[]): HubFile[] {
  const whole = files.filter(({ path }) => path === 'model.safetensors');
  return whole.length > 0
    ? whole
    : files.filter(({ path }) => /^model[^/]*-\d+-of-\d+\.safetensors$/.test(path));
}
