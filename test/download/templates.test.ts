// The chat templates that llama.cpp ships.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { expectToolLoop } from '../chat/support/loop.js';
import { temporaryFolder } from '../support/folders.js';
import { fetchLlamaSource } from './support/llama-source.js';

test('each that mentions tools completes a tool loop, or is refused with the reason', async () => {
  const folder = temporaryFolder();
  fetchLlamaSource(folder, '/models/templates');
  const templates = join(folder, 'llama.cpp/models/templates');
  const outcomes = { looped: 0, refused: [] as string[], failed: [] as string[] };
  for (const name of readdirSync(templates).filter((one) => one.endsWith('.jinja'))) {
    const source = readFileSync(join(templates, name), 'utf8');
    if (!/tool/i.test(source)) continue;
    await expectToolLoop(source).then(
      ({ refusal }) => (refusal ? outcomes.refused.push(name.replace('.jinja', '')) : outcomes.looped++),
      (error) => outcomes.failed.push(`${name}: ${error.message.split('\n')[0]}`),
    );
  }
  expect(outcomes).toEqual({
    looped: 63,
    refused: [
      'GigaChat3-10B-A1.8B',
      'Kimi-K3',
      'MiniMax-M3',
      'meetkai-functionary-medium-v3.2',
      'muse-glimmer',
      'muse-spark',
    ],
    // These put a text before each new reply that they leave out before past ones, so a reply cannot be reused.
    failed: ['Apriel-1.6', 'command-r-plus'].map((name) =>
      expect.stringMatching(`${name}.*the second prompt`),
    ),
  });
}, 300_000);
