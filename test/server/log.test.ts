// What the log says of each request, as JSON and at a terminal.
import { expect, onTestFinished, test, vi } from 'vitest';
import { TerminalLog } from '../../lib/cli/terminal-log.js';
import { openForTest, ROUTES } from './support/server.js';

const LONG = { replies: [{ say: 'and on '.repeat(1000) }] };
const PATIENCE = { timeout: 30_000 };
const chat = ROUTES['chat/completions'];

test('every request gets one line, with its time, its tokens and why it ended', async () => {
  const { ask, post, url, log } = await openForTest({ ...LONG, tokenMs: 5 });
  await ask('chat/completions', { ...chat('Hello'), max_tokens: 3 });
  await ask('chat/completions', { ...chat('Hello'), top_p: 7 });
  await ask('nothing?key=secret', {});
  await fetch(`${url}/%zz`);
  await fetch(`${url}/health`);
  const response = await post('chat/completions', { ...chat('Hello'), stream: true });
  for await (const piece of response.body) if (Buffer.from(piece).includes('"content":"an')) break;

  const lines = () => log.filter(({ method }) => method);
  await vi.waitFor(() => expect(lines()).toHaveLength(5), PATIENCE);
  const ms = expect.any(Number);
  expect(lines()).toMatchObject([
    {
      status: 200,
      outcome: 'length',
      ms,
      promptTokens: 24,
      reused: 0,
      computedTokens: 24,
      writtenTokens: 3,
      level: 30,
    },
    { status: 400, outcome: 'invalid_request', ms, writtenTokens: 0, msg: expect.stringContaining('top_p') },
    { status: 404, outcome: 'not_found', ms, path: '/v1/nothing' },
    { status: 400, outcome: 'invalid_request', ms, path: '/%zz' },
    {
      status: 499,
      outcome: 'client_gone',
      ms,
      reused: 23,
      computedTokens: 1,
      writtenTokens: expect.toSatisfy((count) => count > 0),
    },
  ]);
});

test('a cache that cuts a reply or refuses a prompt names its flag', async () => {
  const { ask, log } = await openForTest(LONG, {}, { maxBytes: 8192 });
  expect((await ask('chat/completions', chat('Hi'))).body.choices[0].finish_reason).toBe('length');
  await ask('chat/completions', { ...chat('Hi'), max_tokens: 5 });
  expect((await ask('chat/completions', chat('x'.repeat(500)))).body.error.message).toContain(
    'raise --cache-mib',
  );
  await vi.waitFor(() => expect(log.filter(({ method }) => method)).toHaveLength(3), PATIENCE);
  expect(log.filter(({ level }) => level === 40)).toMatchObject([
    { msg: expect.stringMatching(/was cut.*raise --cache-mib/) },
  ]);
});

test("at a terminal it shows a prefill's progress, and then a line for people", async () => {
  let screen = '';
  const terminal = new TerminalLog({ columns: 100, write: (text) => (screen += text) });
  onTestFinished(() => terminal.close());
  const { ask } = await openForTest(
    { ...LONG, tokenMs: 20 },
    { log: terminal, prefilling: terminal.prefilling },
    { chunkTokens: 16 },
  );
  const rules = Array.from({ length: 150 }, (_, i) => `Rule ${i}.`).join(' ');
  for (const time of ['10:01', '10:02'])
    await ask('chat/completions', { ...chat(`${time} ${rules}`), max_tokens: 3 });
  await ask('chat/completions', { ...chat('Hi'), '\x1b[2J\nforged': 1 });
  await vi.waitFor(() => expect(screen).toContain('forged'), PATIENCE);

  expect(screen).toMatch(/prefill: [1-9][\d,]+ of 1,414 tokens \(\d+%\)/);
  const lines = screen
    .split('\n')
    .map((line) => line.split('\r\x1b[K').at(-1))
    .filter((line) => line.includes('POST'));
  const figures =
    /POST \/v1\/chat\/completions 200, reused \d+ of 1,414, computed 1,4\d\d at [\d,.]+\/s, wrote 3 at [\d.]+\/s, length after [\d.]+ s/;
  expect(lines).toEqual([
    expect.stringMatching(new RegExp(`^\\d\\d:\\d\\d:\\d\\d ${figures.source}$`)),
    expect.stringMatching(new RegExp(`warning: ${figures.source}; cache miss: .*messages\\[0\\] \\(user\\)`)),
    expect.stringMatching(/400, invalid_request after [\d.]+ s; \uFFFD\[2J\uFFFDforged: is not supported/),
  ]);
});
