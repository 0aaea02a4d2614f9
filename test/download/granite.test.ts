// A model that was trained to call tools, through the libraries that users have.
import { afterAll, beforeAll, describe, expect, vi } from 'vitest';
import { findPackage } from '../../lib/gguf/libraries.js';
import { test } from '../gguf/support/engine.js';
import { CALL, CLIENTS, REPORT } from '../server/support/clients.js';
import { type Server, startServer } from '../server/support/process.js';

vi.stubGlobal('AI_SDK_LOG_WARNINGS', false);

const CASES = Object.entries(CLIENTS).flatMap(([name, connect]) =>
  [false, true].map((streamed) => ({ name, streamed, connect })),
);

describe.skipIf(findPackage() === undefined)('Granite 4.0 350M', () => {
  let server: Server;
  beforeAll(async () => {
    server = await startServer(['--model', 'ibm-granite/granite-4.0-350m', '--temperature', '0']);
  }, 600_000);
  afterAll(async () => void (await server?.stop()));

  test.each(CASES)(
    'calls a tool and reports in $name, streamed: $streamed',
    async ({ connect, streamed }) => {
      const client = connect(server.url, streamed);
      const run = vi.fn((_input: unknown) => 'It will snow, at -7 degrees.');
      const { text, sent, cached } = await client.loop('Get the weather in Paris for 2 days.', run);
      expect(run.mock.calls.map(([input]) => input)).toEqual([CALL.input]);
      expect(text).toMatch(/snow/i);
      expect(cached).toBeGreaterThan(sent);
      expect(await client.report()).toEqual(REPORT);
    },
  );
});
