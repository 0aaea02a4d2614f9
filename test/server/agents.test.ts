// What coding agents and client libraries send by default.
import fc from 'fast-check';
import OpenAI from 'openai';
import { afterAll, afterEach, beforeAll, expect, test, vi } from 'vitest';
import type { ChatEvent } from '../../lib/chat/index.js';
import { MessageWriter } from '../../lib/server/anthropic/messages-writer.js';
import { InputReader } from '../../lib/server/openai/free-form.js';
import { eventsIn, openServer, ROUTES, type Route, type TestServer, user } from './support/server.js';

const PATCH = '*** Begin Patch\n*** Add File: a.txt\n+"é" \\ 😀\n*** End Patch\n';
const APPLY_PATCH = {
  type: 'custom',
  name: 'apply_patch',
  description: 'Edits files.',
  format: { type: 'grammar', syntax: 'lark', definition: 'start: begin hunk+ end' },
} as const;
const SCHEMA = { type: 'object', properties: { city: { type: 'string' } } };
const callOf = (name: string, input: object) =>
  `<tool_call>\n{"name": "${name}", "arguments": ${JSON.stringify(input)}}\n</tool_call>`;

let server: TestServer;
beforeAll(async () => {
  server = await openServer({
    replies: [
      { say: 'Hello there.' },
      { when: 'EDIT', say: callOf('apply_patch', { input: PATCH }) },
      { when: 'LOOK', say: `Looking.\n${callOf('look', { city: 'Oslo, '.repeat(40) })}` },
      { when: 'PRICE', say: '{"price":"-12.50"}' },
    ],
  });
});
afterAll(() => server.close());
afterEach(() => void vi.restoreAllMocks());

/** What the text API is asked. */
async function requestFor(route: Route, fields: object) {
  const spy = vi.spyOn(server.chat, 'stream');
  expect(await server.ask(route, { ...ROUTES[route]('Hi'), ...fields })).toMatchObject({ status: 200 });
  return spy.mock.lastCall[0];
}

test.each<[object, object]>([
  [{ enable_thinking: false }, { thinking: false }],
  [{ reasoning: { effort: 'none' } }, { thinking: false }],
  [{ reasoning: { enabled: false } }, { thinking: false }],
  [{ thinking: { type: 'disabled' } }, { thinking: false }],
  [{ think: false, keep_alive: '5m' }, { thinking: false }],
  [{ enable_thinking: true, reasoning_effort: 'none' }, { thinking: false }],
  [{ thinking: { type: 'enabled', budget_tokens: 1024 } }, { thinking: true }],
  [{ think: 'low' }, { thinking: undefined, reasoningEffort: 'low' }],
  [{}, { thinking: undefined, reasoningEffort: undefined }],
])('%j asks for %j', async (fields, options) => {
  expect(await requestFor('chat/completions', fields)).toMatchObject(options);
});

test('continue_final_message continues the last message', async () => {
  const messages = [user('Hi'), { role: 'assistant', content: 'Hello' }];
  const fields = { messages, continue_final_message: true, add_generation_prompt: false };
  expect(await requestFor('chat/completions', fields)).toMatchObject({
    messages: [user('Hi')],
    prefill: 'Hello',
  });
});

test("pydantic's Decimal constrains a reply", async () => {
  const price = {
    anyOf: [{ type: 'number' }, { type: 'string', pattern: '^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$' }],
  };
  const schema = { type: 'object', properties: { price }, required: ['price'] };
  const { body } = await server.ask('chat/completions', {
    messages: [user('PRICE')],
    response_format: { type: 'json_schema', json_schema: { name: 'Item', schema, strict: true } },
  });
  expect(JSON.parse(body.choices[0].message.content)).toEqual({ price: '-12.50' });
});

test.each<[Route, object[], string[]]>([
  [
    'chat/completions',
    [{ type: 'web_search' }, { type: 'function', function: { name: 'look' } }],
    ['web_search'],
  ],
  [
    'responses',
    [
      { type: 'web_search', external_web_access: false },
      { type: 'function', name: 'look', allowed_callers: ['direct'] },
      { type: 'mcp', server_label: 'secret' },
    ],
    ['web_search', 'mcp'],
  ],
  [
    'messages',
    [
      { type: 'web_search_20250305', name: 'secret', max_uses: 8 },
      { name: 'look', input_schema: SCHEMA, allowed_callers: ['direct'] },
    ],
    ['web_search_20250305'],
  ],
])('%s leaves out hosted tools, and logs their types', async (route, tools, leftOutTools) => {
  expect((await requestFor(route, { tools })).tools).toMatchObject([{ name: 'look' }]);
  await expect
    .poll(() => server.log.at(-1), { timeout: 60_000 })
    .toMatchObject({ path: `/v1/${route}`, leftOutTools });
  expect(JSON.stringify(server.log)).not.toContain('secret');
});

const caller = { type: 'direct' };
const shot = { type: 'text', text: 'Shot.' };

test.each<[Route, object]>([
  [
    'chat/completions',
    {
      messages: [
        user('Hi'),
        { role: 'assistant', tool_calls: [{ id: 'a', function: { name: 'look', arguments: '{}' } }] },
        {
          role: 'tool',
          tool_call_id: 'a',
          content: [shot, { type: 'image_url', image_url: { url: 'data:,' } }],
        },
      ],
    },
  ],
  [
    'responses',
    {
      input: [
        user('Hi'),
        { type: 'function_call', call_id: 'a', name: 'look', arguments: '{}', caller },
        {
          type: 'function_call_output',
          call_id: 'a',
          output: [shot, { type: 'input_image', image_url: 'data:,' }],
          caller,
        },
      ],
    },
  ],
  [
    'messages',
    {
      messages: [
        user('Hi'),
        { role: 'assistant', content: [{ type: 'tool_use', id: 'a', name: 'look', input: {}, caller }] },
        user([{ type: 'tool_result', tool_use_id: 'a', content: [shot, { type: 'image', source: {} }] }]),
      ],
    },
  ],
])("%s turns an image in a tool's result into a note", async (route, fields) => {
  expect((await requestFor(route, fields)).messages.at(-1)).toMatchObject({
    role: 'tool',
    content: expect.stringMatching(/^Shot\.\s?\[An image was left out here, .*text\.\]$/),
  });
});

test('Messages names a tool that a search has found, and skips redacted thinking', async () => {
  const call = { type: 'tool_use', id: 'a', name: 'search', input: {} };
  const found = { type: 'tool_reference', tool_name: 'look' };
  const messages = [
    user('Hi'),
    { role: 'assistant', content: [{ type: 'redacted_thinking', data: 'AA==' }, call] },
    user([{ type: 'tool_result', tool_use_id: 'a', content: [found] }]),
  ];
  expect((await requestFor('messages', { messages })).messages.slice(1)).toMatchObject([
    { content: '', reasoning: undefined, toolCalls: [{ name: 'search' }] },
    { content: 'The tool look is available.' },
  ]);
});

test('a free-form tool is a function to the model, and its call comes back as the model wrote it', async () => {
  const client = new OpenAI({ baseURL: `${server.url}/v1`, apiKey: 'unused', maxRetries: 0 });
  const request = { input: 'EDIT', tools: [APPLY_PATCH] };
  const call = { type: 'custom_tool_call', name: 'apply_patch', input: PATCH, status: 'completed' };
  const { output, usage } = await client.responses.create(request);
  expect(output).toEqual([{ ...call, id: expect.any(String), call_id: expect.any(String) }]);

  const events = eventsIn(await (await server.post('responses', { ...request, stream: true })).text());
  const of = (type: string) => events.filter((event) => event.type === `response.${type}`);
  const deltas = of('custom_tool_call_input.delta').map(({ delta }) => delta);
  expect(deltas.length).toBeGreaterThan(1);
  expect(deltas.join('')).toBe(PATCH);
  expect(of('output_item.added')).toMatchObject([{ item: { type: 'custom_tool_call', input: '' } }]);
  expect(of('custom_tool_call_input.done')).toMatchObject([{ input: PATCH }]);
  expect(of('output_item.done')).toMatchObject([{ item: call }]);

  const [{ id, call_id }] = output as { id: string; call_id: string }[];
  for (const sentBack of [output[0], { type: 'item_reference', id }]) {
    const input = [user('EDIT'), sentBack, { type: 'custom_tool_call_output', call_id, output: 'Done.' }];
    const next = { input, tools: [APPLY_PATCH], tool_choice: { type: 'custom', name: 'apply_patch' } };
    expect(await requestFor('responses', next)).toMatchObject({
      tools: [
        {
          description: expect.stringMatching(/^Edits files\..*begin hunk/s),
          parameters: { required: ['input'] },
        },
      ],
      toolChoice: { name: 'apply_patch' },
      messages: [{}, { toolCalls: [{ arguments: JSON.stringify({ input: PATCH }) }] }, { content: 'Done.' }],
    });
    const { body } = await server.ask('responses', { input, tools: [APPLY_PATCH] });
    expect(body.usage.input_tokens_details.cached_tokens).toBeGreaterThanOrEqual(usage.total_tokens);
  }
});

function readInput(json: string, pieceLength: number): string[] {
  const reader = new InputReader();
  const pieces = json.match(new RegExp(`.{1,${pieceLength}}`, 'gs')) ?? [];
  return [...pieces.map((piece) => reader.push(piece)), reader.end()];
}

test('a free-form input is read in whole characters, however its JSON is split and escaped', () => {
  const toAscii = (json: string) =>
    json.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
  const texts = fc.oneof(
    fc.string({ unit: 'binary' }),
    fc.string({ unit: fc.constantFrom(...'u\\"\n\t0😀') }),
  );
  fc.assert(
    fc.property(texts, fc.integer({ min: 1, max: 9 }), fc.boolean(), (input, length, isAscii) => {
      const json = `{ "input": ${JSON.stringify(input)}, "more": "x"}`;
      const pieces = readInput(isAscii ? toAscii(json) : json, length);
      expect(pieces.join('')).toBe(input);
      expect(pieces.filter((piece) => /\p{Cs}/u.test(piece))).toEqual([]);
    }),
    { seed: 1, numRuns: 500 },
  );
});

test.each([
  ['{"patch": "a\\nb"}', 'a\nb'],
  ['{"why": "so", "input": "a"}', 'a'],
  ['{"input": 7}', '{"input": 7}'],
])('the arguments %s give the input %j', (json, input) => {
  expect(readInput(json, 3).join('')).toBe(input);
});

test('Messages leaves out a call that max_tokens has cut', async () => {
  const request = { messages: [user('LOOK')], tools: [{ name: 'look', input_schema: SCHEMA }] };
  const whole = (await server.ask('messages', request)).body;
  expect(whole.content).toMatchObject([{ type: 'text' }, { type: 'tool_use' }]);
  const cut = { ...request, max_tokens: whole.usage.output_tokens - 30 };
  expect((await server.ask('messages', cut)).body).toMatchObject({
    content: [{ text: 'Looking.' }],
    stop_reason: 'max_tokens',
  });
  const events = eventsIn(await (await server.post('messages', { ...cut, stream: true })).text());
  expect(events.at(-2).delta.stop_reason).toBe('max_tokens');
});

test('Messages fails a finished call whose arguments are no JSON object', () => {
  const writer = new MessageWriter('any');
  const write = (event: object) => writer.write({ choice: 0, ...event } as ChatEvent, {} as never);
  write({ type: 'toolCall', index: 0, id: 'a', name: 'look' });
  write({ type: 'toolArguments', index: 0, text: '{"city": "Os' });
  expect(() => write({ type: 'finish', reason: 'toolCalls' })).toThrow(/not a JSON object/);
});
