// `pagewise serve`.
import { existsSync, readdirSync, statSync } from 'node:fs';
import { basename, dirname, resolve } from 'node:path';
import { show } from '../checks.js';
import { isName } from '../gguf/hub/name.js';
import { loadModel as loadGguf } from '../gguf/index.js';
import { defaultKvType } from '../model/default-type.js';
import type { Model } from '../model/index.js';
import { loadModel as loadOnnx } from '../onnx/index.js';
import { ModelSource } from '../server/model-source.js';
import { type Served, toServed } from '../server/served.js';
import { createServer } from '../server/server.js';
import type { Store } from '../store/index.js';
import { readChatTemplate } from './chat-template.js';
import { fileOf } from './model-file.js';
import { loadOptionsOf, type ModelFlags, samplingOf } from './model-flags.js';
import { openStore, type StoreFlags, warningOfFaults } from './serve-store.js';
import { TerminalLog } from './terminal-log.js';

export interface ServeFlags extends ModelFlags, StoreFlags {
  host: string;
  port: number;
  apiKey?: string[];
  allowHost?: string[];
  corsOrigin?: string[];
  maxSequences: number;
  maxQueue: number;
  maxBodyKib: number;
  shift?: true;
}

const SIGNALS = ['SIGINT', 'SIGTERM'];
const NO_TEMPLATE = 'no chat template, so only /v1/completions and /infill (see --chat-template)';

/** The only folder that can be served is an ONNX model's. */
function checkFolder(folder: string): string {
  const names = readdirSync(folder).sort();
  if (names.includes('model.onnx')) return folder;
  const gguf = names.find((name) => name.endsWith('.gguf'));
  const found = gguf
    ? `with GGUF files; name one of them, such as ${show(gguf)}`
    : names.some((name) => name.endsWith('.safetensors'))
      ? "of safetensors weights; convert it with llama.cpp's convert_hf_to_gguf.py, or name its repository as owner/name"
      : 'with no model.onnx and no GGUF file';
  throw new RangeError(`--model ${JSON.stringify(folder)} is a folder ${found}`);
}

/** A GGUF file, or an ONNX model's folder. */
async function obtain({ model, modelsDir }: ModelFlags): Promise<string> {
  if (existsSync(model)) {
    if (statSync(model).isDirectory()) return checkFolder(model);
    return basename(model) === 'model.onnx' ? dirname(model) : model;
  }
  if (isName(model)) return fileOf({ model, modelsDir });
  throw new RangeError(
    `--model must be a folder or a file that exists, or a repository's owner/name, got ${show(model)}`,
  );
}

function openModel(path: string, isFolder: boolean, flags: ServeFlags, store?: Store): Promise<Model> {
  const { maxSequences, maxQueue } = flags;
  // The library's default for an ONNX model is f16.
  const type = defaultKvType();
  const options = { keyType: type, valueType: type, ...loadOptionsOf(flags), store, maxSequences, maxQueue };
  return isFolder ? loadOnnx(path, { ...options, tokenizer: path }) : loadGguf(path, options);
}

function describe({ model, chat }: Served) {
  const toolFormat = chat?.toolFormat;
  const { contextLength, cacheLength } = model.info;
  const cacheMib = Math.round(model.stats().maxBytes / 2 ** 20);
  const tools = toolFormat ? `tools as ${toolFormat}` : 'no tools';
  const remedy = cacheLength < contextLength ? ' (see --cache-mib)' : '';
  const cache = `a cache of ${cacheMib} MiB for ${cacheLength}${remedy}`;
  const message = `model loaded: a context of ${contextLength} tokens, ${cache}, ${chat ? tools : NO_TEMPLATE}`;
  return { facts: { contextLength, cacheLength, cacheMib, toolFormat }, message };
}

/** Serves until SIGINT or SIGTERM. Then requests in progress fail, and the store is flushed. */
export async function serve(flags: ServeFlags): Promise<void> {
  process.env.ORT_DISABLE_TELEMETRY ??= '1';
  const { model, host, port } = flags;
  const template = await readChatTemplate(flags.chatTemplate);
  const opened = await openStore(flags);
  const closers: (() => unknown)[] = [];
  try {
    const path = await obtain(flags);
    const isFolder = statSync(path).isDirectory();
    let log: { warn(message: string): void } = console;
    const store = opened.store && warningOfFaults(opened.store, (message) => log.warn(message));
    const source = await ModelSource.of(async () =>
      toServed(await openModel(path, isFolder, flags, store), template),
    );
    closers.push(() => source.close());
    const terminal = process.stdout.isTTY ? new TerminalLog(process.stdout) : undefined;
    const server = createServer({
      source,
      name: existsSync(model) ? basename(resolve(path)) : model,
      maxBodyBytes: flags.maxBodyKib * 1024,
      apiKeys: flags.apiKey,
      allowedHosts: [host, ...(flags.allowHost ?? [])],
      corsOrigins: flags.corsOrigin,
      sampling: samplingOf(flags),
      store,
      shift: flags.shift,
      speculate: flags.speculate,
      log: terminal,
      prefilling: terminal?.prefilling,
    });
    log = server.log;
    closers.push(
      () => server.close(),
      () => terminal?.close(),
    );
    const stopped = new Promise((stop) => {
      for (const signal of SIGNALS) process.once(signal, stop);
    });
    const { facts, message } = describe(source.latest);
    server.log.info({ [isFolder ? 'folder' : 'file']: path, ...facts }, message);
    await server.listen({ host, port });
    await Promise.race([stopped, source.supervise(server.log)]);
  } finally {
    for (const close of [...closers, opened.close]) await close();
  }
}
