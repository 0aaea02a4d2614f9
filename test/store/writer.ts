// Another process, which saves one prompt for each seed to a folder or a server's URL.
import { DiskStore, ValkeyStore } from '../../lib/store/index.js';
import { everyKind, promptOf } from './prompts.js';

const [where, ...seeds] = process.argv.slice(2);
const client = where.startsWith('redis:') ? new (await import('iovalkey')).Valkey(where) : undefined;
const model = everyKind(client ? new ValkeyStore(client) : new DiskStore(where));
for (const seed of seeds.map(Number)) {
  const sequence = model.cache.open(promptOf(seed), { checkpoints: [333] });
  model.prefill(sequence);
  sequence.close();
  console.log(`closed ${seed}`);
  await model.cache.flush();
}
client?.disconnect();
