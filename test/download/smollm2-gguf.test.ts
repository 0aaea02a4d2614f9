// SmolLM2-135M-Instruct, converted as a user gets it. The comparison needs a PAGEWISE_PYTHON with transformers.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { expect, onTestFinished } from 'vitest';
import { download, filesOf } from '../../lib/gguf/hub/client.js';
import { loadModel } from '../../lib/gguf/index.js';
import { prompter } from '../chat/support/chats.js';
import { test } from '../gguf/support/engine.js';
import { temporaryFolder } from '../support/folders.js';
import { runExample } from '../support/readme.js';

const REPO = 'HuggingFaceTB/SmolLM2-135M-Instruct';
const PYTHON = process.env.PAGEWISE_PYTHON;
const TIMEOUT_MS = 600_000;

// AutoTokenizer would give GPT2Tokenizer, which from transformers 5 leaves out the file's splitting of digits.
const TOKENIZE = `
import json, sys
from transformers import PreTrainedTokenizerFast
tokenizer = PreTrainedTokenizerFast.from_pretrained(sys.argv[1])
texts, messages = json.load(sys.stdin.buffer)
prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
print(json.dumps([tokenizer.encode(text) for text in [*texts, prompt]]))`;

const TEXTS = [
  '',
  ' ',
  "I'M sure they'll say it's 3.14159, or 1,000,000; x² ½ ٣٤",
  'A list:\n\n1. one\n  2. two\t\t3  \r\n\n',
  'Größe, naïve, nai\u0308ve, привет, 你好，世界, こんにちは, مرحبا, नमस्ते, 👩‍👩‍👧 🇫🇷\u00a0\u3000!',
  '<|im_start|>user\n <|im_end|> <|endoftext|><|im_end',
  ...['README.md', 'docs/internals/kernels.md', 'lib/checks.ts', 'native/cache/step.cpp'].map((path) =>
    readFileSync(path, 'utf8'),
  ),
];
const MESSAGES = [
  { role: 'user', content: 'Count to 3.' },
  { role: 'assistant', content: '1. One\n2. Two\n3. Three' },
  { role: 'user', content: 'Danke schön!' },
] as const;

test('pagewise chat --demo answers, and each turn reuses all of the last', { timeout: TIMEOUT_MS }, () => {
  const output = execFileSync(process.execPath, ['dist/cli.js', 'chat', '--demo', '--threads=1'], {
    encoding: 'utf8',
  });
  expect(output).toMatch(/Paris.*Rome/s);
  const turns = Array.from(output.matchAll(/reused (\d+) of (\d+) tokens/g), (match) =>
    match.slice(1).map(Number),
  );
  expect(turns).toHaveLength(3);
  for (const turn of [1, 2]) expect(turns[turn][0]).toBeGreaterThan(turns[turn - 1][1]);
});

test("the README's example runs as written", { timeout: TIMEOUT_MS }, () => {
  expect(runExample('pagewise/gguf')).toBe(' Paris\n.\n');
});

test("the text API's example runs as written", { timeout: TIMEOUT_MS }, () => {
  expect(runExample('pagewise/chat', 'docs/reference/chat.md')).toContain('Paris');
});

test("texts and conversations get the token ids of transformers' tokenizer", {
  timeout: TIMEOUT_MS,
  skip: !PYTHON,
}, async () => {
  const folder = temporaryFolder();
  await download(
    REPO,
    (await filesOf(REPO)).filter(({ path }) => path.startsWith('tokenizer')),
    folder,
    { progress: false },
  );
  const input = JSON.stringify([TEXTS, MESSAGES]);
  const expected = JSON.parse(execFileSync(PYTHON, ['-c', TOKENIZE, folder], { input, encoding: 'utf8' }));

  const model = await loadModel(REPO);
  onTestFinished(() => model.close());
  for (const [i, text] of TEXTS.entries()) {
    const tokens = await model.tokenizer.encode(text, { addSpecial: true });
    expect([...tokens]).toEqual(expected[i]);
    expect(model.tokenizer.decode(tokens)).toBe(text);
  }
  const { build } = await prompter(model.tokenizer);
  expect([...(await build({ messages: MESSAGES })).tokens]).toEqual(expected.at(-1));
});
