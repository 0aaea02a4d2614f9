// `pagewise serve`.
import { existsSync, statSync } from 'node:fs';
import { basename, dirname, resolve } from 'node:path';
import { openChat } from '../chat/index.js';
import { show } from '../checks.js';
import { isName, parseName } from '../gguf/hub/name.js';
import { loadModel as loadGguf } from '../gguf/index.js';
import { defaultKvType } from '../model/default-type.js';
import { obtainOnnx } from '../onnx/hub/obtain.js';
import { loadModel as loadOnnx } from '../onnx/index.js';
import { createServer } from '../server/server.js';
import { fileOf } from './model-file.js';
import { readSettings, type Settings, usage } from './serve-options.js';
import { openStore } from './serve-store.js';

const DEFAULT_MODEL = 'HuggingFaceTB/SmolLM2-360M-Instruct';
const SIGNALS = ['SIGINT', 'SIGTERM'];

type ServeSettings = Settings & { model: string };

/** A GGUF file, or an ONNX model's folder. */
async function obtain({ model, precision, python, 'models-dir': modelsDir }: ServeSettings): Promise<string> {
  if (existsSync(model)) return basename(model) === 'model.onnx' ? dirname(model) : model;
  if (!isName(model))
    throw new RangeError(
      `--model must be a folder or a file that exists, or a repository's owner/name, got ${show(model)}`,
    );
  // A tag, such as :Q4_K_M, names a GGUF file.
  if (precision === undefined || parseName(model)?.tag) return fileOf({ model, modelsDir });
  return obtainOnnx({ repo: model, precision, modelsDir, python });
}

/** Serves until SIGINT or SIGTERM. Then requests in progress fail, and the store is flushed. */
export async function serve(settings: ServeSettings): Promise<void> {
  process.env.ORT_DISABLE_TELEMETRY ??= '1';
  const path = await obtain(settings);
  const { 'kv-type': type = defaultKvType() } = settings;
  const isFolder = statSync(path).isDirectory();
  const store = await openStore(settings, path);
  const closers: (() => unknown)[] = [store.close];
  try {
    const options = {
      ...store.options,
      maxBytes: settings['cache-mib'] * 2 ** 20,
      keyType: type,
      valueType: type,
      threads: settings.threads,
      maxSequences: settings['max-sequences'],
      maxQueue: settings['max-queue'],
    };
    const model = await (isFolder
      ? loadOnnx(path, { ...options, tokenizer: path })
      : loadGguf(path, options));
    closers.unshift(() => model.close());
    const chat = await openChat(model);
    closers.push(() => chat.close());
    const server = createServer({
      chat,
      name: existsSync(settings.model) ? basename(resolve(path)) : settings.model,
      maxBodyBytes: settings['max-body-kib'] * 1024,
      apiKey: settings['api-key'],
      shift: settings.shift,
    });
    closers.push(() => server.close());
    const stopped = new Promise((stop) => {
      for (const signal of SIGNALS) process.once(signal, stop);
    });
    const { contextLength, cacheLength } = model.info;
    const facts = {
      [isFolder ? 'folder' : 'file']: path,
      contextLength,
      cacheLength,
      toolFormat: chat.toolFormat,
    };
    server.log.info(facts, 'model loaded');
    await server.listen({ host: settings.host, port: settings.port });
    await stopped;
  } finally {
    for (const close of closers) await close();
  }
}

export async function serveCommand(args: string[]): Promise<void> {
  const settings = readSettings(args);
  if (settings) return serve({ ...settings, model: settings.model ?? DEFAULT_MODEL });
  console.log(
    usage(`usage: pagewise serve [options]\n\nServes ${DEFAULT_MODEL}, or the model that --model names.`),
  );
}
