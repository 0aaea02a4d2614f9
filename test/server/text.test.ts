// /v1/completions and /infill, on a model with no chat template.
import OpenAI from 'openai';
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from 'vitest';
import type { Tokenizer } from '../../lib/model/index.js';
import { encode } from '../../lib/server/text/encode.js';
import { ReplyText } from '../../lib/server/text/reply-text.js';
import type { Vocabulary } from '../../lib/server/text/vocabulary.js';
import { EACH_ROUTE, eventsIn, openForTest, openServer, ROUTES, type TestServer } from './support/server.js';

const CONTEXT = 1024;
const [PREFIX, SUFFIX, MIDDLE] = ['<|fim_prefix|>', '<|fim_suffix|>', '<|fim_middle|>'];
const CODE = 'a + b\n    pass\nprint(é)';
const GAP = { input_prefix: 'def add(a, b):\n', prompt: '    return ', input_suffix: '\n' };
const POLL = { timeout: 60_000 };

let server: TestServer;
beforeAll(async () => {
  const replies = [
    { say: ' upon a time' },
    { when: 'ECHO', say: 'and on '.repeat(400) },
    { when: 'TURN', say: 'One.<|turn|>Two.' },
    { when: MIDDLE, say: `${CODE}<|file_sep|>more` },
    { when: 'never said', say: `${PREFIX}${SUFFIX}${MIDDLE}<|repo_name|>` },
  ];
  server = await openServer({ template: '', replies, contextLength: CONTEXT }, { sampling: { topK: 7 } });
});
afterAll(() => server.close());
afterEach(() => void vi.restoreAllMocks());

const complete = async (fields: object) =>
  (await server.ask('completions', { prompt: 'Once', ...fields })).body;
const fill = async (fields: object) => (await server.ask('/infill', { ...GAP, ...fields })).body;

/** What the model is asked, with its prompt as text. */
async function asked(send: () => Promise<object>, { model } = server) {
  const spy = vi.spyOn(model, 'generateIn');
  const body = await send();
  expect(body).not.toHaveProperty('error');
  const [, tokens, options] = spy.mock.lastCall;
  return {
    body,
    options,
    tokens: Array.from(tokens as Int32Array),
    text: model.tokenizer.decode(tokens as Int32Array),
  };
}

test.each([...EACH_ROUTE, 'messages/count_tokens'])('%s says that there is no template', async (route) => {
  const { status, body } = await server.ask(route, (ROUTES[route] ?? ROUTES.messages)('Hi'));
  expect([status, body.error.message]).toEqual([
    400,
    expect.stringMatching(/no chat template.*--chat-template/),
  ]);
});

describe('/v1/completions', () => {
  test("gives OpenAI's client the same text, streamed or not", async () => {
    const client = new OpenAI({ baseURL: `${server.url}/v1`, apiKey: 'unused', maxRetries: 0 });
    const request = { model: 'any', prompt: 'Once', logprobs: 2 };
    const { choices, usage, object } = await client.completions.create(request);
    expect([object, usage.prompt_tokens]).toEqual(['text_completion', 4]);
    expect(choices).toMatchObject([{ text: ' upon a time', finish_reason: 'stop' }]);
    const { tokens, text_offset, top_logprobs } = choices[0].logprobs;
    expect([tokens.slice(0, 3), text_offset.slice(0, 3)]).toEqual([
      [' ', 'up', 'on'],
      [4, 5, 7],
    ]);
    expect(Object.keys(top_logprobs[1])).toEqual(['up', expect.any(String)]);

    const chunks: OpenAI.Completion[] = [];
    const streamed = { ...request, stream: true, stream_options: { include_usage: true } } as const;
    for await (const chunk of await client.completions.create(streamed)) chunks.push(chunk);
    const pieces = chunks.flatMap((chunk) => chunk.choices);
    expect(pieces.map(({ text }) => text).join('')).toBe(' upon a time');
    expect(pieces.flatMap(({ logprobs }) => logprobs.tokens)).toEqual(tokens);
    expect(pieces.flatMap(({ finish_reason }) => finish_reason ?? [])).toEqual(['stop']);
    expect(chunks.at(-1).usage).toMatchObject({ completion_tokens: usage.completion_tokens });
  });

  test.each<[object, string, string]>([
    [{ stop: 'a ti' }, ' upon ', 'stop'],
    [{ stop: ['time!'] }, ' upon a time', 'stop'],
    [{ max_tokens: 2 }, ' up', 'length'],
    [{ max_tokens: 9, n_predict: 0 }, '', 'length'],
    [{ echo: true, max_tokens: 2 }, 'Once up', 'length'],
    [{ prompt: [79, 110] }, ' upon a time', 'stop'],
    [{ prompt: '' }, ' upon a time', 'stop'],
    [{ prompt: 'ECHO' }, 'and on and on and on an', 'length'],
    [{ prompt: 'TURN' }, 'One.Two.', 'stop'],
    [{ prompt: 'TURN', stop: '<|turn|>' }, 'One.', 'stop'],
    [{ suffix: 'end', max_tokens: -1 }, CODE, 'stop'],
  ])('with %j gives %j', async (fields, text, finish_reason) => {
    expect((await complete(fields)).choices).toMatchObject([{ text, finish_reason }]);
  });

  test('goes on to the end of the context, and past the end of its text if told to', async () => {
    const { usage } = await complete({ max_tokens: -1, ignore_eos: true });
    expect(usage.total_tokens).toBe(CONTEXT + 1);
  });

  test("numbers each prompt's choices together", async () => {
    const { choices, usage } = await complete({ prompt: ['Once', 'TURN'], n: 2, best_of: 2 });
    expect(choices.map(({ text }) => text)).toEqual([' upon a time', ' upon a time', 'One.Two.', 'One.Two.']);
    expect(usage.prompt_tokens).toBe(8);
  });

  test("reads control tokens in a prompt, and samples by the server's defaults", async () => {
    const { tokens, options } = await asked(() => complete({ prompt: `${PREFIX}a`, top_p: 0.5, seed: 3 }));
    expect(tokens).toHaveLength(2);
    expect(options).toMatchObject({ temperature: 0.8, topK: 7, topP: 0.5, seed: 3 });
  });

  test.each<[object, string]>([
    [{ prompt: undefined }, 'prompt:'],
    [{ prompt: [] }, 'prompt:'],
    [{ prompt: [1, 'a'] }, 'prompt:'],
    [{ prompt: [[1], [99_999]] }, 'prompt: expected tokens from 0'],
    [{ prompt: Array(65).fill('a'), n: 2 }, 'prompt: expected at most 128'],
    [{ prompt: '7'.repeat(CONTEXT + 1) }, 'prompt is too long'],
    [{ prompt: 'a'.repeat(8e6) }, 'prompt is too long'],
    [{ suffix: 'a'.repeat(CONTEXT) }, 'prompt is too long'],
    [{ prompt: [1], suffix: 'a' }, 'suffix:'],
    [{ echo: true, logprobs: 0 }, 'echo:'],
    [{ prompt: 'a'.repeat(100_000), echo: true, n: 128 }, 'echo: expected at most'],
    [{ best_of: 3 }, 'best_of:'],
    [{ logit_bias: { 99999: 1 } }, 'logit_bias'],
    [{ mirostat: 2 }, 'mirostat:'],
  ])('refuses wrong request %#', async (fields, message) => {
    expect(await server.ask('completions', { prompt: 'Once', stream: true, ...fields })).toMatchObject({
      status: 400,
      body: { error: { message: expect.stringContaining(message) } },
    });
  });

  test('reuses a prompt within its key and salt, and logs and counts that', async () => {
    const { ask, log, metric } = await openForTest({ replies: [{ say: 'ok' }] }, { apiKeys: ['ann', 'bob'] });
    const cached = async (key: string, fields = {}) => {
      const request = { prompt: 'secret '.repeat(20), ...fields };
      const { body } = await ask('completions', request, { headers: { 'x-api-key': key } });
      return body.usage.prompt_tokens_details.cached_tokens;
    };
    expect(await cached('ann', { max_tokens: 0 })).toBe(0);
    expect([await cached('bob'), await cached('ann', { cache_salt: 'x' }), await cached('ann')]).toEqual([
      0, 0, 139,
    ]);
    await expect
      .poll(() => log.at(-1), POLL)
      .toMatchObject({
        path: '/v1/completions',
        outcome: 'stop',
        promptTokens: 140,
        reused: 139,
        writtenTokens: 1,
      });
    expect(JSON.stringify(log)).not.toContain('secret');
    expect(await metric('prompt_cached_tokens_total', { 'x-api-key': 'ann' })).toBe(139);
  });

  test('frees a request whose client has gone', async () => {
    const { post, model, log } = await openForTest({ replies: [{ say: 'on '.repeat(50_000) }], tokenMs: 5 });
    const gone = new AbortController();
    await post('completions', { prompt: ['a', 'b'], max_tokens: -1, stream: true }, { signal: gone.signal });
    await expect.poll(() => model.stats().running, POLL).toBe(2);
    gone.abort();
    await expect.poll(() => [model.stats().running, log.at(-1).outcome], POLL).toEqual([0, 'client_gone']);
  });
});

describe('/infill', () => {
  const files = [{ filename: 'a.py', text: 'A\n', time: 1 }, { text: 'B\n' }];

  test("lays out a repository, in which a marker's text is only text", async () => {
    const { text, tokens, options } = await asked(() => fill({ input_extra: files, input_suffix: PREFIX }));
    const context = '<|repo_name|>myproject\n<|file_sep|>a.py\nA\n<|file_sep|>tmp\nB\n<|file_sep|>filename\n';
    expect(text).toBe(`${context}${PREFIX}def add(a, b):\n    return ${SUFFIX}${PREFIX}${MIDDLE}`);
    expect(tokens.filter((token) => token >= 256)).toHaveLength(7);
    expect(server.model.tokenizer.decode([tokens[options.checkpoints[1]]])).toBe(SUFFIX);
  });

  test('puts a line between files for a model with no token for that, and refuses one with none at all', async () => {
    const [plain, none] = await Promise.all(
      [PREFIX + SUFFIX + MIDDLE, PREFIX].map((say) => openForTest({ replies: [{ say }] })),
    );
    const { text } = await asked(() => plain.ask('/infill', { ...GAP, input_extra: files.slice(1) }), plain);
    expect(text).toMatch(/^\n\n--- snippet ---\n\nB\n<\|fim_prefix\|>def/);
    expect(await none.ask('/infill', GAP)).toMatchObject({
      status: 400,
      body: { error: { message: expect.stringContaining('no tokens to fill in the middle') } },
    });
  });

  test("answers an editor's requests, the first of which only fills the cache", async () => {
    const editor = {
      cache_salt: 'vim',
      id_slot: 0,
      input_extra: files,
      cache_prompt: true,
      t_max_prompt_ms: 1,
    };
    const empty = { input_prefix: '', input_suffix: '', prompt: '' };
    expect(await fill({ ...editor, ...empty, n_predict: 0, samplers: [], response_fields: [''] })).toEqual(
      {},
    );
    const response_fields = ['content', 'timings/cache_n', 'tokens_cached', 'truncated', 'constructor/name'];
    expect(await fill({ ...editor, n_predict: 128, samplers: ['top_k', 'infill'], response_fields })).toEqual(
      {
        content: CODE,
        'timings/cache_n': 37,
        tokens_cached: 37,
        truncated: false,
      },
    );
  });

  test.each<[object, object]>([
    [
      { seed: -1 },
      { content: CODE, stop_type: 'eos', has_new_line: true, generation_settings: { top_k: 7 } },
    ],
    [{ n_indent: 4 }, { content: 'a + b\n    pass\n', stop_type: 'limit' }],
    [{ stop: ['\n'] }, { content: 'a + b', stop_type: 'word', stopping_word: '\n' }],
    [
      { n_predict: 1, return_tokens: true },
      { content: 'a', stop_type: 'limit', tokens: [97], tokens_predicted: 1 },
    ],
    [
      { n_predict: 1, n_probs: 1 },
      { completion_probabilities: [{ id: 97, top_logprobs: [{ id: 97, token: 'a' }] }] },
    ],
    [{ n_cmpl: 2 }, [0, 1].map((index) => ({ index, content: CODE }))],
    [{ input_suffix: undefined }, { error: { param: 'input_suffix' } }],
    [{ input_extra: [{ filename: 'a' }] }, { error: { param: 'input_extra.0.text' } }],
  ])('with %j gives %j', async (fields, body) => {
    expect(await fill(fields)).toMatchObject(body);
  });

  test('streams its text and tokens, and ends with the timings', async () => {
    const events = eventsIn(await (await server.post('/infill', { ...GAP, stream: true })).text());
    const tokens = events.flatMap((event) => event.tokens);
    expect([events.map(({ content }) => content).join(''), server.model.tokenizer.decode(tokens)]).toEqual([
      CODE,
      CODE,
    ]);
    expect(events.filter(({ stop }) => stop)).toEqual([events.at(-1)]);
    expect(events.at(-1)).toMatchObject({ content: '', timings: { predicted_n: tokens.length } });
  });

  test('leaves out the oldest files, and then what is farthest from the gap', async () => {
    const input_extra = ['1', '2', '3'].map((digit) => ({ text: digit.repeat(400) }));
    const some = await asked(() => fill({ input_extra, n_predict: 64 }));
    expect(some.text.match(/\d{400}/g).map(([digit]) => digit)).toEqual(['2', '3']);
    const [input_prefix, input_suffix] = [`${'7'.repeat(3e6)}(`, `)${'8'.repeat(3e6)}`];
    const near = await asked(() =>
      fill({ input_extra, input_prefix, input_suffix, prompt: '', n_predict: 64 }),
    );
    expect(near.text).toMatch(
      /filename\n<\|fim_prefix\|>7{690,}\(<\|fim_suffix\|>\)8{230,}<\|fim_middle\|>$/,
    );
    expect(near.tokens).toHaveLength(CONTEXT - 64);
    expect([some.body, near.body]).toMatchObject(Array(2).fill({ truncated: true, content: CODE }));
  });

  test('ends at the first line break after its time', () => {
    const reply = new ReplyText({ maxMs: 100 });
    const isDoneAfter = (piece: string, ms: number) => reply.push(piece, ms) === piece && reply.isDone;
    expect([isDoneAfter('a\n', 99), isDoneAfter('b', 101), isDoneAfter(';\n', 102)]).toEqual([
      false,
      false,
      true,
    ]);
  });
});

describe('a long text is tokenized in parts', () => {
  test('that keep a control token whole', async () => {
    const { tokenizer } = server.model;
    const encoding = { vocabulary: { tokenizer } as Vocabulary, limit: Infinity, signal: undefined };
    const texts = [4, 8, 12].map((back) => '1a'.repeat(2 ** 14 - back / 2) + PREFIX.repeat(2));
    const whole = await tokenizer.encodeAll(texts);
    expect((await encode(texts, encoding, true)).map(String)).toEqual(whole.map(String));
  });

  test("that get SentencePiece's space only once", async () => {
    const spaced = (text: string) => Int32Array.from(Buffer.from(` ${text}`));
    const tokenizer = { encodeAll: async (texts: string[]) => texts.map(spaced) } as unknown as Tokenizer;
    const vocabulary = { tokenizer, spacedLine: spaced('\n') } as Vocabulary;
    const text = 'a'.repeat(3000);
    expect(await encode([text], { vocabulary, limit: Infinity, signal: undefined }, false)).toEqual([
      spaced(text),
    ]);
  });
});
