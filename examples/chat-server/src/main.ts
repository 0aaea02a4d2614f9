import { basename, resolve } from 'node:path';
import { loadModel } from 'pagewise/onnx';
import { ChatFormat } from './chat-format.js';
import { obtainModel } from './obtain.js';
import { createServer } from './server.js';
import { readSettings, type Settings, usage } from './settings.js';
import { openStore } from './store.js';

async function serve(settings: Settings): Promise<void> {
  process.env.ORT_DISABLE_TELEMETRY ??= '1';
  const folder = await obtainModel(settings);
  const format = new ChatFormat(folder);
  const store = await openStore(settings, folder);
  const model = await loadModel(folder, {
    ...store.options,
    maxBytes: settings['cache-mib'] * 2 ** 20,
    keyType: settings['kv-type'],
    valueType: settings['kv-type'],
    threads: settings.threads,
    maxSequences: settings['max-sequences'],
    maxQueue: settings['max-queue'],
  });
  const name = folder === settings.model ? basename(resolve(folder)) : settings.model;
  const server = createServer({ model, format, name, maxBodyBytes: settings['max-body-kib'] * 1024 });
  for (const signal of ['SIGINT', 'SIGTERM']) {
    process.once(signal, () =>
      model
        .close()
        .then(() => server.close())
        .then(store.close),
    );
  }
  server.log.info({ folder }, 'model loaded');
  await server.listen({ host: settings.host, port: settings.port });
}

try {
  const settings = readSettings(process.argv.slice(2));
  if (settings) await serve(settings);
  else console.log(usage());
} catch (error) {
  console.error(`chat-server: ${error instanceof Error ? error.message : error}`);
  // A store's client would keep the process alive.
  process.exit(1);
}
