import { existsSync } from 'node:fs';

export interface ModelName {
  repo: string;
  /** A quantisation, such as Q4_K_M. */
  tag: string | undefined;
}

const NAME = /^(\w[\w.-]*\/\w[\w.-]*)(?::(\w[\w.-]*))?$/;

export function parseName(text: string): ModelName | undefined {
  const [, repo, tag] = NAME.exec(text) ?? [];
  return repo === undefined ? undefined : { repo, tag };
}

/** A file comes first, and a mistyped `models/llama.gguf` is reported as missing, not asked of the hub. */
export function isName(text: string): boolean {
  const name = parseName(text);
  return name !== undefined && !existsSync(text) && (name.tag !== undefined || !/\.gguf$/i.test(text));
}
