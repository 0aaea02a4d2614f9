import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { Valkey } from 'iovalkey';
import type { ModelOptions } from '../model/index.js';
import { DiskStore, ValkeyStore } from '../store/index.js';
import type { Settings } from './serve-options.js';

/** A folder's files, since weights may lie beside a graph under any name; or all the parts of a GGUF file. */
async function filesOf(model: string): Promise<string[]> {
  const inside = async (folder: string) => (await readdir(folder)).sort().map((name) => join(folder, name));
  if ((await stat(model)).isDirectory()) return inside(model);
  const whole = (path: string) => basename(path).replace(/-\d{5}(-of-\d{5}\.gguf)$/, '$1');
  return (await inside(dirname(model))).filter((path) => whole(path) === whole(model));
}

/** A name would stay the same when the weights are replaced, so the files themselves are the identity. */
async function identify(model: string): Promise<string> {
  const hash = createHash('sha256');
  for (const file of await filesOf(model)) {
    if (!(await stat(file)).isFile()) continue;
    for await (const chunk of createReadStream(file, { highWaterMark: 2 ** 20 })) hash.update(chunk);
  }
  return hash.digest('hex');
}

/** The options for `loadModel`, and what to call once the model has closed. */
export async function openStore(
  settings: Settings,
  model: string,
): Promise<{ options: ModelOptions; close(): void }> {
  const { 'store-dir': path, 'store-url': url } = settings;
  if (path === undefined && url === undefined) return { options: {}, close: () => {} };
  const modelId = await identify(model);
  if (path !== undefined) {
    return {
      options: { modelId, store: new DiskStore(path, { maxBytes: settings['store-mib'] * 2 ** 20 }) },
      close: () => {},
    };
  }
  // With no offline queue, commands fail at once while Valkey is unreachable. The metrics count those failures.
  const client = new Valkey(url as string, { enableOfflineQueue: false }).on('error', () => {});
  return { options: { modelId, store: new ValkeyStore(client) }, close: () => client.disconnect() };
}
