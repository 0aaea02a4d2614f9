// Runs onnxruntime-genai's model builder, which is written in Python.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const REQUIREMENTS = fileURLToPath(
  new URL('../../../examples/chat-server/requirements.txt', import.meta.url),
);
const WINDOWS = process.platform === 'win32';

async function run(python: string, module: string, args: string[]): Promise<void> {
  // Exporting only reads the weights, so transformers need not fetch kernels.
  const env = { ...process.env, USE_HUB_KERNELS: '0' };
  // stdout is kept for the server's log.
  const [status] = await once(
    spawn(python, ['-m', module, ...args], { env, stdio: ['ignore', 2, 2] }),
    'exit',
  );
  if (status !== 0) throw new Error(`${python} -m ${module} failed; its output is above`);
}

/** Makes or updates a virtual environment with the builder, and returns its Python. */
export async function installBuilder(folder: string): Promise<string> {
  console.error(`Installing the model builder and PyTorch, up to 6 GB, in ${folder}; --python avoids this.`);
  await run(WINDOWS ? 'python' : 'python3', 'venv', [folder]);
  const python = join(folder, WINDOWS ? 'Scripts' : 'bin', 'python');
  await run(python, 'pip', ['install', '--requirement', REQUIREMENTS]);
  return python;
}

export function runBuilder(python: string, source: string, target: string, precision: string): Promise<void> {
  const folders = ['--input', source, '--output', target, '--cache_dir', join(source, 'builder')];
  // Qwen 3.5 would otherwise take embeddings in place of tokens.
  const options = ['--extra_options', 'hf_token=false', 'hf_remote=false', 'exclude_embeds=false'];
  const kind = ['--precision', precision, '--execution_provider', 'cpu'];
  return run(python, 'onnxruntime_genai.models.builder', [...folders, ...kind, ...options]);
}
