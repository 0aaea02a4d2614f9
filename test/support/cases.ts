import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { readSafetensors, type Tensor } from './safetensors.js';

interface CaseLayer {
  index: number;
  queryHeads: number;
  kvHeads: number;
  keyDim: number;
  valueDim: number;
  scale: number;
  window?: number;
  softcap?: number;
  sinks?: boolean;
  sharesKvWith?: number;
  valueInKey?: boolean;
  moduleOutputError?: number;
  indexer?: Record<string, unknown>;
}

interface ModelDescription {
  source: string;
  tokens: number;
  config: Record<string, unknown>;
  configAsPublished: Record<string, unknown>;
}

interface Descriptions {
  attention: ModelDescription & {
    layers: CaseLayer[];
    recurrentLayers?: { index: number; convState: number[]; recurrentState: number[] }[];
  };
  rope: ModelDescription & {
    kvHeads: number;
    keyDim: number;
    rotaryOffset: number;
    rotaryDim: number;
    inputLayout: 'half' | 'interleaved';
    layout: 'half' | 'interleaved';
    attentionFactor: number;
    deltas: number[];
    layerType?: string;
  };
  quant: Record<string, unknown>;
}

type CaseKind = keyof Descriptions;

interface DescribedCase<Kind extends CaseKind> {
  name: string;
  description: Descriptions[Kind];
}

export interface Case<Kind extends CaseKind> extends DescribedCase<Kind> {
  /** Reads the file on first use, and throws if it has no such tensor. */
  tensor(name: string): Tensor;
}

// The repository holds every description but only some tensors. PAGEWISE_CASES names a fuller set.
const DEFAULT_FOLDER =
  process.env.PAGEWISE_CASES || fileURLToPath(new URL('../fixtures/cases', import.meta.url));

/** The cases of one kind, by name, whether or not their tensors are there. */
export function listDescriptions<Kind extends CaseKind>(
  kind: Kind,
  folder = DEFAULT_FOLDER,
): DescribedCase<Kind>[] {
  return readdirSync(folder)
    .filter((file) => file.endsWith('.json'))
    .sort()
    .map((file) => ({
      name: basename(file, '.json'),
      description: JSON.parse(readFileSync(join(folder, file), 'utf8')),
    }))
    .filter(({ description }) => description.kind === kind);
}

/** The cases of one kind that have their tensors, by name. */
export function listCases<Kind extends CaseKind>(kind: Kind, folder = DEFAULT_FOLDER): Case<Kind>[] {
  const cases = listDescriptions(kind, folder).flatMap((described) => {
    const path = join(folder, `${described.name}.safetensors`);
    if (!existsSync(path)) return [];
    let tensors: Map<string, Tensor> | undefined;
    const tensor = (name: string) => {
      tensors ??= readSafetensors(path);
      const found = tensors.get(name);
      if (!found) throw new Error(`${path} has no tensor named ${name}`);
      return found;
    };
    return [{ ...described, tensor }];
  });
  if (cases.length === 0) throw new Error(`${folder} has no ${kind} case with its tensors`);
  return cases;
}
