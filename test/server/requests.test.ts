// Which fields are honoured, accepted and refused, and what comes back for them.
import { afterAll, afterEach, beforeAll, expect, test, vi } from 'vitest';
import {
  EACH_ROUTE,
  eventsIn,
  openServer,
  ROUTES,
  type Route,
  type TestServer,
  user,
} from './support/server.js';

const CONTEXT = 4096;
const callOf = (city: string) =>
  `<tool_call>\n{"name": "look", "arguments": {"city": "${city}"}}\n</tool_call>`;
const SCHEMA = { type: 'object', properties: { city: { type: 'string' } } };
const TOOLS = {
  'chat/completions': [{ type: 'function', function: { name: 'look', parameters: SCHEMA } }],
  responses: [{ type: 'function', name: 'look', parameters: SCHEMA }],
  messages: [{ name: 'look', input_schema: SCHEMA }],
};

let server: TestServer;
beforeAll(async () => {
  const replies = [
    { say: 'Hello there.' },
    { when: 'NESTED', say: callOf('Oslo').replace('look', 'maps__look') },
    { when: 'BOTH', say: `<think>\nTwo.\n</think>\n\nLooking.\n${callOf('Oslo')}\n${callOf('Rome')}` },
  ];
  server = await openServer({ replies, contextLength: CONTEXT });
});
afterAll(() => server.close());
afterEach(() => void vi.restoreAllMocks());

const ask = (route: Route, fields: object, text = 'Hi') =>
  server.ask(route, { ...ROUTES[route](text), ...fields });
const stream = async (route: Route, fields: object, text = 'Hi') =>
  eventsIn(await (await server.post(route, { ...ROUTES[route](text), ...fields, stream: true })).text());

/** What the text API is asked. */
async function requestFor(route: Route, fields: object) {
  const spy = vi.spyOn(server.chat, 'stream');
  expect(await ask(route, fields)).toMatchObject({ status: 200 });
  return spy.mock.lastCall[0];
}

test.each<[Route, object]>([
  ['chat/completions', { tools: [], tool_choice: 'none', parallel_tool_calls: true }],
  ['chat/completions', { tools: null, tool_choice: 'auto', top_logprobs: null, logprobs: false, n: 1 }],
  ['chat/completions', { response_format: { type: 'text' }, metadata: { a: 'b' }, store: false, user: 'u' }],
  ['chat/completions', { messages: [user('Hi'), { role: 'assistant', content: null }, user('Hi')] }],
  ['chat/completions', { audio: null, functions: [], modalities: ['text'], novel: null, stop: [] }],
  ['chat/completions', { max_tokens: -1, stop: '', id_slot: 0, timings_per_token: true }],
  ['chat/completions', { messages: [{ role: 'assistant', provider_specific_fields: {} }, user('Hi')] }],
  ['responses', { store: false, include: ['reasoning.encrypted_content'], previous_response_id: null }],
  ['responses', { reasoning: { summary: 'auto' }, text: { verbosity: 'low' }, tools: [], background: false }],
  ['messages', { metadata: { user_id: 'u' }, tools: [], system: [], mcp_servers: [] }],
  ['messages', { context_management: { edits: [{ type: 'clear_thinking_20251015', keep: 'all' }] } }],
])('%s accepts %j', async (route, fields) => {
  const { status, body } = await ask(route, fields);
  expect([status, JSON.stringify(body)]).toEqual([200, expect.stringContaining('"Hello there."')]);
});

const result = (content: object) => [user([{ type: 'tool_result', tool_use_id: 'a', content: [content] }])];

test.each<[Route, object, string]>([
  ['chat/completions', { messages: [] }, 'messages:'],
  [
    'chat/completions',
    { messages: [user([{ type: 'image_url' }])] },
    'messages.0.content.0.type: "image_url"',
  ],
  ['chat/completions', { messages: [{ ...user('Hi'), weight: 1 }] }, 'messages.0.weight:'],
  ['chat/completions', { web_search_options: {} }, 'web_search_options:'],
  ['chat/completions', { add_generation_prompt: false }, 'add_generation_prompt:'],
  ['chat/completions', { modalities: ['audio'] }, 'modalities.0:'],
  ['chat/completions', { tools: [{ type: 'custom', custom: {} }] }, '"custom"'],
  ['chat/completions', { logit_bias: { 9999999: 1 } }, 'logit_bias'],
  [
    'chat/completions',
    { tools: TOOLS['chat/completions'], tool_choice: { type: 'function', function: { name: 'x' } } },
    'tool_choice',
  ],
  ['chat/completions', { max_tokens: -2 }, 'max_tokens:'],
  ['chat/completions', { temperature: 'hot' }, 'temperature:'],
  ['responses', { previous_response_id: 'resp_1' }, 'previous_response_id:'],
  ['responses', { background: true }, 'background:'],
  ['chat/completions', { continue_final_message: true }, 'continue_final_message:'],
  ['chat/completions', { think: 'hard' }, 'think:'],
  ['responses', { tools: [{ type: 'web_search' }, { type: 'functoin' }] }, 'tools.1.type: "functoin"'],
  ['responses', { tools: [{ type: 'web_search' }], tool_choice: { type: 'web_search' } }, '"web_search"'],
  ['responses', { input: [user([{ type: 'input_image' }])] }, '"input_image"'],
  ['responses', { input: [{ type: 'item_reference', id: 'msg_1' }] }, 'input.0.id:'],
  ['responses', { input: [{ type: 'reasoning', summary: [], encrypted_content: 'x' }] }, 'encrypted_content'],
  ['messages', { messages: [user([{ type: 'image' }])] }, '"image"'],
  ['messages', { messages: result({ type: 'video' }) }, 'messages.0.content.0.content.0.type: "video"'],
  [
    'messages',
    { messages: [user('Hi'), { role: 'assistant', content: [{ type: 'thinking', thinking: 'Hm' }] }] },
    'prefill',
  ],
  [
    'messages',
    { tools: [{ type: 'web_search_20250305', name: 'find' }], tool_choice: { type: 'tool', name: 'find' } },
    'tool_choice: names a hosted tool',
  ],
  ['messages', { context_management: { edits: [{ type: 'compact_20260112' }] } }, '"compact_20260112"'],
])('%s refuses %j, streamed or not', async (route, fields, name) => {
  const error = { type: 'invalid_request_error', message: expect.stringContaining(name) };
  for (const stream of [false, true])
    expect(await ask(route, { ...fields, stream })).toMatchObject({ status: 400, body: { error } });
});

test.each(EACH_ROUTE)('%s refuses what is no JSON object', async (route) => {
  for (const body of ['{', 'null', '[]', '', '7'])
    expect(await server.ask(route, body)).toMatchObject({
      status: 400,
      body: { error: { type: 'invalid_request_error' } },
    });
});

test.each<[Route, object]>([
  [
    'chat/completions',
    {
      error: {
        code: 'context_length_exceeded',
        message: expect.stringContaining(`maximum context length is ${CONTEXT} tokens`),
      },
    },
  ],
  ['responses', { error: { code: 'context_length_exceeded' } }],
  [
    'messages',
    {
      type: 'error',
      error: { message: expect.stringMatching(/^prompt is too long: \d+ tokens > 4096 maximum/) },
    },
  ],
])('%s refuses an overlong prompt, of up to 8 MB, as its clients expect', async (route, body) => {
  for (const text of ['7 '.repeat(CONTEXT), 'a'.repeat(8e6)])
    expect(await ask(route, { stream: true }, text)).toMatchObject({ status: 400, body });
});

const HISTORY = [
  { role: 'system', content: 'Be brief.' },
  { role: 'user', content: 'Oslo?' },
  {
    role: 'assistant',
    content: 'Looking.',
    reasoning: 'Hm.',
    toolCalls: [{ id: 'a', name: 'look', arguments: '{"city":"Oslo"}' }],
  },
  { role: 'tool', toolCallId: 'a', content: 'Error: down' },
  { role: 'user', content: 'Again.' },
];
const [SYSTEM, FIRST, , , LAST] = HISTORY;
const CALL = { name: 'look', arguments: '{"city":"Oslo"}' };

test.each<[Route, object]>([
  [
    'chat/completions',
    {
      messages: [
        SYSTEM,
        FIRST,
        {
          role: 'assistant',
          content: 'Looking.',
          reasoning_content: 'Hm.',
          tool_calls: [{ id: 'a', type: 'function', function: CALL }],
        },
        { role: 'tool', tool_call_id: 'a', content: 'Error: down' },
        LAST,
      ],
      tool_choice: { type: 'function', function: { name: 'look' } },
      parallel_tool_calls: false,
      max_completion_tokens: 3,
      reasoning_effort: 'none',
    },
  ],
  [
    'responses',
    {
      instructions: 'Be brief.',
      input: [
        FIRST,
        { type: 'reasoning', summary: [], content: [{ type: 'reasoning_text', text: 'Hm.' }] },
        { role: 'assistant', content: [{ type: 'output_text', text: 'Looking.' }] },
        { type: 'function_call', call_id: 'a', ...CALL },
        { type: 'function_call_output', call_id: 'a', output: 'Error: down' },
        LAST,
      ],
      tool_choice: { type: 'function', name: 'look' },
      parallel_tool_calls: false,
      max_output_tokens: 3,
      reasoning: { effort: 'none' },
    },
  ],
  [
    'messages',
    {
      system: [{ type: 'text', text: 'Be brief.', cache_control: { type: 'ephemeral' } }],
      messages: [
        FIRST,
        {
          role: 'assistant',
          content: [
            { type: 'thinking', thinking: 'Hm.', signature: 's' },
            { type: 'text', text: 'Looking.' },
            { type: 'tool_use', id: 'a', name: 'look', input: { city: 'Oslo' } },
          ],
        },
        user([
          { type: 'tool_result', tool_use_id: 'a', content: 'down', is_error: true },
          { type: 'text', text: 'Again.' },
        ]),
      ],
      tool_choice: { type: 'tool', name: 'look', disable_parallel_tool_use: true },
      max_tokens: 3,
      thinking: { type: 'disabled' },
    },
  ],
])('%s passes a whole conversation on', async (route, fields) => {
  const common = { top_p: 0.5, seed: 7, cache_salt: 'tenant', chat_template_kwargs: { tone: 'dry' } };
  expect(await requestFor(route, { ...fields, ...common, tools: TOOLS[route] })).toMatchObject({
    messages: HISTORY,
    tools: [{ name: 'look', parameters: SCHEMA }],
    toolChoice: { name: 'look' },
    parallelToolCalls: false,
    maxTokens: 3,
    thinking: false,
    temperature: 0.8,
    topP: 0.5,
    seed: 7,
    scope: 'tenant',
    templateVariables: { tone: 'dry' },
  });
});

test("Chat Completions honours llama-server's names for a schema and a penalty", async () => {
  const schema = { const: 7 };
  expect(
    await requestFor('chat/completions', {
      response_format: { type: 'json_object', schema },
      repeat_penalty: 1.1,
    }),
  ).toMatchObject({ schema, repetitionPenalty: 1.1 });
});

test('Chat Completions gives reasoning, text and calls apart', async () => {
  const calls = ['Oslo', 'Rome'].map((city) => ({
    function: { name: 'look', arguments: expect.stringContaining(city) },
  }));
  const { body } = await ask('chat/completions', { tools: TOOLS['chat/completions'] }, 'BOTH');
  expect(body.choices).toMatchObject([
    {
      finish_reason: 'tool_calls',
      message: { reasoning_content: 'Two.', content: 'Looking.', tool_calls: calls },
    },
  ]);
});

test('Chat Completions streams each choice with its log-probabilities', async () => {
  const fields = { n: 2, logprobs: true, top_logprobs: 2 };
  const { body } = await ask('chat/completions', fields);
  const choices = (await stream('chat/completions', fields)).flatMap((chunk) => chunk.choices);
  expect(body.choices).toHaveLength(2);
  for (const { index, logprobs } of body.choices) {
    expect(logprobs.content.map(({ token }) => token).join('')).toBe('Hello there.');
    expect(logprobs.content[0].top_logprobs).toHaveLength(2);
    const own = choices.filter((choice) => choice.index === index);
    expect(own.flatMap((choice) => choice.logprobs.content)).toEqual(logprobs.content);
    expect(own.flatMap((choice) => choice.finish_reason ?? [])).toEqual(['stop']);
  }
});

test('Responses numbers its events, and ends with the items that it streamed', async () => {
  const events = await stream('responses', { tools: TOOLS.responses }, 'BOTH');
  expect(events.map((event) => event.sequence_number)).toEqual([...events.keys()]);
  const items = events.filter(({ type }) => type === 'response.output_item.done').map(({ item }) => item);
  expect(items.map(({ type }) => type)).toEqual(['reasoning', 'message', 'function_call', 'function_call']);
  expect(events.at(-1)).toMatchObject({ type: 'response.completed', response: { output: items } });
});

test("Responses flattens a namespace, as Codex has them, and restores it in the model's call", async () => {
  const tools = [{ type: 'namespace', name: 'maps', description: 'Of towns.', tools: TOOLS.responses }];
  const { output } = (await ask('responses', { tools }, 'NESTED')).body;
  expect(output).toMatchObject([{ type: 'function_call', namespace: 'maps', name: 'look' }]);
  const input = [
    user('Hi'),
    ...output,
    { type: 'function_call_output', call_id: output[0].call_id, output: '' },
  ];
  expect(await requestFor('responses', { tools, input })).toMatchObject({
    tools: [{ name: 'maps__look', description: 'Of towns.' }],
    messages: [{}, { toolCalls: [{ name: 'maps__look' }] }, {}],
  });
});

test('Responses knows an item by its id only in its own scope, and not after store: false', async () => {
  const recall = async (first: object, second: object) => {
    const [{ id }] = (await ask('responses', first)).body.output;
    return (await ask('responses', { ...second, input: [user('Hi'), { id }, user('And?')] })).status;
  };
  expect(await recall({ cache_salt: 'a' }, { cache_salt: 'a' })).toBe(200);
  expect(await recall({ cache_salt: 'a' }, { cache_salt: 'b' })).toBe(400);
  expect(await recall({ store: false }, {})).toBe(400);
});

test("Messages continues the assistant's last message", async () => {
  const messages = [user('Hi'), { role: 'assistant', content: 'Hello' }];
  expect(await requestFor('messages', { messages })).toMatchObject({
    messages: [user('Hi')],
    prefill: 'Hello',
  });
});

test('Messages opens and closes each block in turn', async () => {
  const events = await stream('messages', { tools: TOOLS.messages }, 'BOTH');
  const outline = events
    .filter(({ type }) => type !== 'content_block_delta')
    .map(({ type, index = '' }) => type + index);
  const blocks = [0, 1, 2, 3].flatMap((index) => [
    `content_block_start${index}`,
    `content_block_stop${index}`,
  ]);
  expect(outline).toEqual(['ping', 'message_start', ...blocks, 'message_delta', 'message_stop']);
  expect(events.at(-2).delta.stop_reason).toBe('tool_use');
});

test.each<[Route, object, object]>([
  ['chat/completions', { max_tokens: 2 }, { choices: [{ finish_reason: 'length' }] }],
  ['chat/completions', { n_predict: 2, max_tokens: 99 }, { choices: [{ finish_reason: 'length' }] }],
  ['chat/completions', { n_predict: -1 }, { choices: [{ finish_reason: 'stop' }] }],
  [
    'chat/completions',
    { stop: ' th' },
    { choices: [{ finish_reason: 'stop', message: { content: 'Hello' } }] },
  ],
  [
    'responses',
    { max_output_tokens: 2 },
    { status: 'incomplete', incomplete_details: { reason: 'max_output_tokens' } },
  ],
  ['messages', { max_tokens: 2 }, { stop_reason: 'max_tokens' }],
  ['messages', { stop_sequences: [' th'] }, { stop_reason: 'stop_sequence', stop_sequence: ' th' }],
  ['messages', { max_tokens: 1e6 }, { stop_reason: 'end_turn' }],
])('%s says why %j ended a reply', async (route, fields, body) => {
  expect(await ask(route, fields)).toMatchObject({ body });
});

test("Claude Code's changing header costs nothing, and count_tokens agrees with the usage", async () => {
  const request = (nonce: string) => ({
    cache_salt: 'claude',
    system: [`x-anthropic-billing-header: cc_version=2.1; cch=${nonce};`, 'You write code.'].map((text) => ({
      type: 'text',
      text,
    })),
    messages: [user('Hi')],
  });
  const { input_tokens: tokens } = (await server.ask('messages/count_tokens', request('1'))).body;
  expect((await ask('messages', request('2'))).body.usage).toMatchObject({
    input_tokens: tokens,
    cache_read_input_tokens: 0,
  });
  const usage = { input_tokens: 1, cache_read_input_tokens: tokens - 1 };
  const events = await stream('messages', request('3'));
  expect([events[1].message.usage, events.at(-2).usage]).toMatchObject([usage, usage]);
});

test('the log warns of an edited message by its number, and has no text', async () => {
  const from = server.log.length;
  const turns = (secret: string) => [
    { role: 'system', content: 'Be brief.' },
    user(secret + ' And so on.'.repeat(50)),
  ];
  const history = [
    ...turns('Ravens are black.'),
    { role: 'assistant', content: 'Hello there.' },
    user('Go on.'),
  ];
  for (const messages of [
    history.slice(0, 2),
    history,
    [...turns('Swans are white.'), ...history.slice(2), history[2], history[3]],
  ])
    await ask('chat/completions', { messages, cache_salt: 'birds' });
  expect(server.log.slice(from)).toMatchObject([
    { level: 30, reason: 'cold' },
    { level: 30, reason: 'hit' },
    { level: 40, msg: expect.stringMatching(/^cache miss: .* messages\[1\] \(user\)/) },
  ]);
  expect(JSON.stringify(server.log)).not.toMatch(/Ravens|birds/);
});
