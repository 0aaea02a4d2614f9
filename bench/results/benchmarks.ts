// The benchmarks that `npm run bench:record` runs, and what each needs.

/** The flags that give a path. */
export const PATH_FLAGS = [
  'files',
  'llama',
  'llama-bench',
  'ik-bench',
  'llama-perplexity',
  'llama-server',
  'perplexity-model',
  'speculation-model',
  'transcript',
  'tools-model',
  'bfcl',
  'text',
  'smollm2',
  'smollm2-q8',
  'hybrid',
  'onnx',
  'unigram-tokenizer',
  'recordings',
  'trace',
] as const;

/**
 * A script of bench/ with its arguments. `<flag>` is the path that the flag gives, without which the command is
 * skipped. `[flag]` passes that flag on if it is given.
 */
type Command = string;

export interface Benchmark {
  /** If several give the same table, their rows are joined. */
  commands: Command[];
  /** A folder of bench/ that must exist, and the command that makes it. */
  installed?: [folder: string, command: string];
}

const withPackages = (folder: string): Benchmark['installed'] => [
  `${folder}/node_modules`,
  `npm install --no-package-lock --prefix bench/${folder}`,
];

const MODELS = 'models/main.ts [files] --llama-bench <llama-bench> [ik-bench]';
const SMOLLM2 = '--model <smollm2> --name SmolLM2-135M';
const SERVER = 'server/compare.ts --llama-server <llama-server>';

export const BENCHMARKS = {
  models: { commands: [`${MODELS} --rows short`] },
  batch: { commands: ['models/main.ts [files] --rows batch'] },
  deep: { commands: [`${MODELS} --rows deep`] },
  perplexity: {
    commands: [
      'models/perplexity.ts --model <perplexity-model> --text <text> --llama-perplexity <llama-perplexity>',
    ],
  },
  sampling: { commands: ['results/sampling.ts'] },
  'schema-sampling': { commands: ['schemas/sampling.ts <unigram-tokenizer>'] },
  attention: { commands: ['attention.ts'] },
  types: { commands: ['attention.ts --view types'] },
  bf16: { commands: ['attention.ts --view bf16'] },
  shapes: { commands: ['attention.ts --view shapes --passes 6'] },
  long: { commands: ['attention.ts --view long'] },
  peers: { commands: ['attention.ts --peers'], installed: ['peers/build/venv', 'bench/peers/install'] },
  'node-llama-cpp': {
    commands: [
      `gguf/compare.ts ${SMOLLM2} --cases first,decode --depths 8000 --kv i16,i8,f16 --passes 3 --rounds 10`,
      `gguf/compare.ts ${SMOLLM2} --cases decode,clients --depths 128,2048 --kv i16 --rounds 10`,
    ],
    installed: withPackages('gguf'),
  },
  server: { commands: [`${SERVER} ${SMOLLM2}`, `${SERVER} --model <hybrid> --name Hybrid --parity`] },
  speculation: { commands: ['speculation/live.ts --model <speculation-model> [llama-server]'] },
  transcript: {
    commands: ['speculation/replay.ts --transcript <transcript> --tokenizer <speculation-model> [files]'],
  },
  tools: { commands: ['tools/main.ts --model <tools-model> --bfcl <bfcl> --llama-server <llama-server>'] },
  onnx: { commands: ['onnx/compare.ts --onnx <onnx> --gguf <smollm2>'], installed: withPackages('onnx') },
  'kv-error': { commands: ['accuracy.ts <recordings>'] },
  'kv-perplexity': { commands: ['perplexity.ts --model <smollm2-q8>'] },
  reuse: { commands: ['reuse/main.ts --only open,users,agent'] },
  trace: { commands: ['reuse/main.ts --only trace --trace <trace>'] },
  sparse: { commands: ['sparse.ts'] },
  'sparse-models': { commands: ['sparse-models/main.ts [files] [llama]'] },
  store: { commands: ['store.ts'] },
} satisfies Record<string, Benchmark>;

/** The command's words with the paths filled in, and the flags that it still lacks. */
export function fillIn(command: Command, paths: Partial<Record<string, string>>) {
  const missing: string[] = [];
  const words = command.split(' ').flatMap((word) => {
    const flag = word.slice(1, -1);
    const path = paths[flag];
    if (word.startsWith('[')) return path === undefined ? [] : [`--${flag}`, path];
    if (!word.startsWith('<')) return word;
    if (path === undefined) missing.push(`--${flag}`);
    return path ?? [];
  });
  return { words, missing };
}
