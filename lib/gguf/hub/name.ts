import { existsSync } from 'node:fs';

export interface ModelName {
  repo: string;
  /** A quantisation, such as Q4_K_M. */
  tag: string | undefined;
}

const NAME = /^((?:https:\/\/)?(?:hf|huggingface)\.co\/)?(\w[\w.-]*\/\w[\w.-]*)(?::(\w[\w.-]*))?$/;

export function parseName(text: string): ModelName | undefined {
  const [, host, repo, tag] = NAME.exec(text) ?? [];
  // Ollama, whose names have the host, writes `latest` for no tag.
  return repo === undefined ? undefined : { repo, tag: host && tag === 'latest' ? undefined : tag };
}

/**
 * Whether the text names a repository. An existing file wins over one, and a mistyped path such as
 * `models/llama.gguf` is reported as a missing file, not looked up on the hub.
 */
export function isName(text: string): boolean {
  const name = parseName(text);
  return name !== undefined && !existsSync(text) && (name.tag !== undefined || !/\.gguf$/i.test(text));
}
