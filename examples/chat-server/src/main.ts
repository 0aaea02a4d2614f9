// `npm run chat-server` is `pagewise serve` with two other defaults: a repository is run as ONNX, and the cache
// is in f16, so that the stores which this command has already filled still hit.
import { existsSync } from 'node:fs';
import { serve } from '../../../lib/cli/serve.js';
import { readSettings, type Settings, usage } from '../../../lib/cli/serve-options.js';
import { folderOf } from '../../../lib/onnx/hub/obtain.js';

const DEFAULT_MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';

/**
 * The default model answers badly in int4, so it gets no ONNX precision and runs as an 8-bit GGUF file. But an
 * int4 export that is already on disk is kept, since a store matches only the model that filled it.
 */
function defaultPrecision(settings: Settings): Settings['precision'] {
  if (settings.model !== undefined) return 'int4';
  const kept = folderOf({ repo: DEFAULT_MODEL, precision: 'int4', modelsDir: settings['models-dir'] });
  if (!existsSync(kept)) return undefined;
  console.error(`Using the 4-bit export in ${kept}. Delete it to get 8 bits, and much better answers.`);
  return 'int4';
}

try {
  const settings = readSettings(process.argv.slice(2));
  if (settings) {
    const { model = DEFAULT_MODEL, precision = defaultPrecision(settings) } = settings;
    await serve({ 'kv-type': 'f16', ...settings, model, precision });
  } else {
    console.log(
      usage(`Serves ${DEFAULT_MODEL}, or the ONNX model that --model names, with --kv-type f16 by default.`),
    );
  }
} catch (error) {
  console.error(`chat-server: ${error instanceof Error ? error.message : error}`);
  process.exitCode = 1;
}
