// `npm run chat-server`: `pagewise serve`, except that a repository is run as ONNX, and that the cache is in f16, as
// in the stores that it has filled.
import { existsSync } from 'node:fs';
import { serve } from '../../../lib/cli/serve.js';
import { readSettings, type Settings, usage } from '../../../lib/cli/serve-options.js';
import { folderOf } from '../../../lib/onnx/hub/obtain.js';

const DEFAULT_MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';

/** Four bits spoil a model as small as the default. But a store is tied to the export that filled it. */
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
