// Client libraries, against a scripted engine and against GGUF files whose weights spell the same script.
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { writeScriptedGguf } from '../chat/support/scripted-gguf.js';
import { FAMILIES, realTemplate } from '../chat/support/templates.js';
import { test as ggufTest } from '../gguf/support/engine.js';
import { temporaryFolder } from '../support/folders.js';
import { CALL, CLIENTS, FORECAST, REPORT, REPORT_REQUEST } from './support/clients.js';
import { startForTest } from './support/process.js';
import { openServer, type TestServer } from './support/server.js';

vi.stubGlobal('AI_SDK_LOG_WARNINGS', false);

const ANSWER = 'It is warm: 21 °C.';
const CASES = Object.entries(CLIENTS).flatMap(([name, connect]) =>
  [false, true].map((streamed) => ({ name, streamed, connect: (url: string) => connect(url, streamed) })),
);

async function expectToolLoop(client: ReturnType<(typeof CASES)[number]['connect']>) {
  const run = vi.fn((_input: unknown) => FORECAST);
  // No other test's request can supply this one's hit.
  const { text, sent, cached } = await client.loop(`${randomUUID()}: how is the weather in Paris?`, run);
  expect(run.mock.calls.map(([input]) => input)).toEqual([CALL.input]);
  expect(text).toBe(ANSWER);
  // The reply is reused too, unless the client drops its reasoning.
  expect(cached).toBeGreaterThanOrEqual(sent);
}

describe('on a scripted engine', () => {
  let server: TestServer;
  beforeAll(async () => {
    const call = JSON.stringify({ name: CALL.name, arguments: CALL.input });
    server = await openServer({
      replies: [
        { say: `<think>\nI must look.\n</think>\n\n<tool_call>\n${call}\n</tool_call>` },
        { when: FORECAST, say: ANSWER },
        // Only the schema makes this a report. Off its script the model samples evenly, so it reasons before that.
        { when: REPORT_REQUEST, say: '<think>\nSo.\n</think>\n\n{"town":"Rome"}' },
      ],
    });
  });
  afterAll(() => server.close());

  test.each(CASES)('$name completes a tool loop, streamed: $streamed', ({ connect }) =>
    expectToolLoop(connect(server.url)),
  );

  test.each(CASES)('$name gets a structured output, streamed: $streamed', async ({ connect }) => {
    expect(await connect(server.url).report()).toEqual(REPORT);
  });
});

const ONE_PER_FORMAT = [...new Map(FAMILIES.map((family) => [family.format, family])).values()];

ggufTest.for(ONE_PER_FORMAT)(
  'every client works with pagewise serve under $template',
  async (family, { skip }) => {
    const template = realTemplate(family.template);
    skip(template === undefined, 'PAGEWISE_TEMPLATES is not set');
    const path = join(temporaryFolder(), 'scripted.gguf');
    const replies = [
      { say: family.think('I must look.') + family.call(CALL.name, CALL.input) },
      { when: FORECAST, say: family.think('So.') + family.answer(ANSWER) },
      { when: REPORT_REQUEST, say: family.think('So.') + family.answer(JSON.stringify(REPORT)) },
    ];
    await writeScriptedGguf(path, { template, replies });
    const { url } = await startForTest(['--model', path]);
    await Promise.all(
      CASES.map(async ({ name, connect }) => {
        await expectToolLoop(connect(url));
        expect(await connect(url).report(), name).toEqual(REPORT);
      }),
    );
  },
);
