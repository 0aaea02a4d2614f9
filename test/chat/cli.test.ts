import { spawnSync } from 'node:child_process';
import { test as anyTest, expect } from 'vitest';
import { Conversation } from '../../lib/cli/chat-conversation.js';
import { test } from '../gguf/support/engine.js';
import { fixture } from '../gguf/support/fixtures.js';
import { checkpoint, converted } from '../hub/support/checkpoint.js';
import { scriptedChat } from './support/chats.js';

const chat = (args: string[], input = '') =>
  spawnSync(process.execPath, ['dist/cli.js', 'chat', '--threads=1', ...args], { input, encoding: 'utf8' });

anyTest(
  'a reply comes in whole characters and joins the next prompt, and a failed turn does not',
  async () => {
    const replies = [{ say: '<think>\nhm\n</think>\n\né😀' }];
    const conversation = new Conversation(await scriptedChat({ replies, contextLength: 512 }), 'Be brief.');
    const pieces: string[] = [];
    const options = { onText: (text: string) => pieces.push(text) };
    const first = await conversation.say('a', options);
    expect(pieces).toEqual(['[thinking] ', 'hm', '\n[answer] ', 'é', '😀']);
    await expect(conversation.say('x'.repeat(512), options)).rejects.toThrow(/the model's context holds 512/);
    // The reply has 13 tokens, and the rest of the next prompt 22.
    expect(await conversation.say('b', options)).toMatchObject({
      reusedTokens: first.promptTokens + 13,
      promptTokens: first.promptTokens + 13 + 22,
    });
  },
);

test('pagewise chat takes turns as arguments or as lines, and each reuses the last', async () => {
  const args = ['--model', await converted(checkpoint().files), '--max-tokens=4', '--temperature=0'];
  const [given, piped] = [chat([...args, 'One', 'Two']), chat(args, 'One\r\n\nTwo')];
  expect(given).toMatchObject({ status: 0, stderr: '' });
  const turns = [
    ...given.stdout.matchAll(
      /^\[reused (\d+) of (\d+) tokens, first token in \d+ ms, [\d.]+ tokens\/s, cut short\]$/gm,
    ),
  ];
  expect(turns.map(([, reused, length]) => [Number(reused) >= 22, length === '22'])).toEqual([
    [false, true],
    [true, false],
  ]);
  const untimed = (text: string) => text.replace(/first token.*/g, '');
  expect(untimed(piped.stdout)).toBe(untimed(given.stdout));
});

test.each([
  ['has no tokenizer', async () => fixture('llama').path],
  ['has no chat template', () => converted(checkpoint({ settings: { chat_template: null } }).files)],
  ['no such file', async () => 'models/typo.gguf'],
])('pagewise chat says: %s', async (message, path) => {
  expect(chat(['--model', await path(), 'Hi'])).toMatchObject({
    status: 2,
    stdout: '',
    stderr: expect.stringContaining(message),
  });
});

anyTest.each([
  ['--max-tokens 0', /--max-tokens must be an integer from 1/],
  ['--temperature warm', /--temperature must be a number, got 'warm'/],
  ['--kv-type f8', /--kv-type must be one of/],
])('pagewise chat %s is refused', (args, message) => {
  expect(chat(['--model', 'missing.gguf', ...args.split(' ')])).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(message),
  });
});
