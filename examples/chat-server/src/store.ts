import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { Valkey } from 'iovalkey';
import type { ModelOptions } from 'pagewise/onnx';
import { DiskStore, ValkeyStore } from 'pagewise/store';
import type { Settings } from './settings.js';

/** A name would stay the same when the weights are replaced, so the files themselves are the identity. */
async function identify(folder: string): Promise<string> {
  const hash = createHash('sha256');
  for (const name of (await readdir(folder)).sort()) {
    // Weights may lie beside the graph under any name.
    if (!(await stat(join(folder, name))).isFile()) continue;
    for await (const chunk of createReadStream(join(folder, name))) hash.update(chunk);
  }
  return hash.digest('hex');
}

/** The options for `loadModel`, and what to call once the model has closed. */
export async function openStore(
  settings: Settings,
  folder: string,
): Promise<{ options: ModelOptions; close(): void }> {
  const { 'store-dir': path, 'store-url': url } = settings;
  if (path === undefined && url === undefined) return { options: {}, close: () => {} };
  if (path !== undefined && url !== undefined)
    throw new RangeError('give --store-dir or --store-url, not both');
  const modelId = await identify(folder);
  if (path !== undefined) {
    return {
      options: { modelId, store: new DiskStore(path, { maxBytes: settings['store-mib'] * 2 ** 20 }) },
      close: () => {},
    };
  }
  // While the server is away, commands fail at once. The metrics count them.
  const client = new Valkey(url as string, { enableOfflineQueue: false }).on('error', () => {});
  return { options: { modelId, store: new ValkeyStore(client) }, close: () => client.disconnect() };
}
